#!/bin/bash
# The built-in profiles' images lack scikit-learn, so fetch it where it is missing.
set -eu
if ! python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("sklearn"))'; then
  python3 -m pip install --quiet --target .packages scikit-learn
  export PYTHONPATH="$PWD/.packages"
fi
exec python3 train.py
