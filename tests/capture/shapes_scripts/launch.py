"""launch.py SCRIPT [ARGUMENTS] runs a script in the shapes-only mode; launch.py -m MODULE runs a module."""

import runpy
import sys

import dryepoch.shapes

dryepoch.shapes.install()
del sys.argv[0]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
else:
    runpy.run_path(sys.argv[0], run_name="__main__")
