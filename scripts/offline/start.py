"""The pack's __main__.py. It keeps to syntax that any Python can read, so as to say what is wrong with an old one."""

import json
import os
import platform
import sys
from zipfile import ZipFile

pack = os.path.dirname(os.path.abspath(__file__))
manifest = json.loads(ZipFile(pack).read("manifest.json").decode())
wanted, found = manifest["python"], ".".join(platform.python_version_tuple()[:2])

if (platform.system(), platform.machine()) != ("Linux", manifest["machine"]):
    sys.exit("This pack is for Linux on " + manifest["machine"] + ". Pack again on a machine like this node.")
if found != wanted:
    again = ", or pack again with --python " + found if sys.hexversion >= 0x030B0000 else ""
    sys.exit("This pack is for Python " + wanted + ", and this is " + found + ". Use python" + wanted + again + ".")

import node  # noqa: E402

node.main(pack, manifest)
