import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "sknl",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("sknl")

# The tests run in one process per core.
torch.set_num_threads(1)
