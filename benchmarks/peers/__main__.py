"""Prints one function's result as JSON: python -m peers MODULE:FUNCTION JSON_ARGUMENTS"""

import json
import pkgutil
import sys

function = pkgutil.resolve_name(f"peers.{sys.argv[1]}")
print(json.dumps(function(**json.loads(sys.argv[2]))))
