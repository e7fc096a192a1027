"""Layout. Importers wrap each channels-last op in transposes, and these passes take them out again."""

from tosaport.transforms.layout.boundary import make_channels_last
from tosaport.transforms.layout.removal import remove_transposes

__all__ = ["make_channels_last", "remove_transposes"]
