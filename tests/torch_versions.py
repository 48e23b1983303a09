"""What the installed torch can do, by the table in docs/guides/export.md."""

import pytest
import torch

EXPORTS = torch.__version__ >= "2.9"
needs_export = pytest.mark.skipif(not EXPORTS, reason="exporting rules needs torch 2.9")
needs_full_graph = pytest.mark.skipif(torch.__version__ < "2.12", reason="a full graph needs torch 2.12")
