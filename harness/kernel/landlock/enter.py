"""The script that enters the sandbox. It loads this folder without the rest of the runner."""

import os
import sys
import types

if __name__ == "__main__":
    sys.modules["_landlock"] = package = types.ModuleType("_landlock")
    package.__path__ = [os.path.dirname(__file__)]
    __import__("_landlock.broker").broker.main(sys.argv[1:])
