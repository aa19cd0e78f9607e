"""Refuses modules whose buffers change while they train."""

from torch import nn

from dsbo_node.common.errors import SettingError, join_limited
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.engine.start.setup import Setup


class UnchangedBuffersCheck:
    """Checks that the modules' buffers still have the values that they had at the start.

    Only BatchNorm's buffers are pooled and saved. Any other that changed would differ from site to
    site and after a resume, and the result would hold whatever it had kept of one site's rows.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._at_start = self._checksums()

    def require_unchanged(self) -> None:
        now = self._checksums()
        if changed := [name for name in now if now[name] != self._at_start.get(name)]:
            raise SettingError(
                "problem",
                f"training changes the buffer {join_limited(changed)}, which is neither mixed nor "
                "saved; make it a parameter, or keep it constant",
                public=True,
            )

    def _checksums(self) -> dict[str, int]:
        """Return a checksum of each buffer that must stay constant, by its name."""
        setup = self._setup
        pooled = {id(buffer) for layer in setup.batch_norms.layers for buffer in layer.buffers()}
        checksums = {}
        for level, layout in (("x", setup.x), ("y", setup.y)):
            for name, tensor in layout.untrained().items():
                if not isinstance(tensor, nn.Parameter) and id(tensor) not in pooled:
                    checksums[f"{level}.{name}"] = checksum([tensor])
        return checksums
