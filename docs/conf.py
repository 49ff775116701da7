"""Sphinx settings. The build needs no network."""

import sknl

project = "sknl"
release = sknl.__version__
author = "The sknl developers"
copyright = "2027, The sknl developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme = "pydata_sphinx_theme"
html_theme_options = {"navigation_with_keys": False}
html_sidebars = {"installation": []}

autodoc_typehints = "none"
numpydoc_show_class_members = False
templates_path = ["templates"]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"quickstart\.py",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
}
