"""These names go as soon as their last users have been rewritten."""

from dsbo_node.data.tables.encoding.column_encoders import get_numbers as quantities
from dsbo_node.data.tables.encoding.sparse_encoder import SparseEncoder as SparseEncoding

__all__ = ["SparseEncoding", "quantities"]
