"""`python -m onnx_rewrite.cli`, for where the command is not on the path."""

import sys

from onnx_rewrite.cli import main

sys.exit(main())
