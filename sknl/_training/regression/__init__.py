"""The stages that fit the lag model, weight the network and calibrate intervals."""
