"""Read Parquet files, with their declared column types and pandas' metadata."""

import pyarrow as pa

from ..utils import limits
from .table import Table


def read_parquet(content: bytes) -> Table:
    import pyarrow.parquet

    # Check the limits on the metadata, because a small file can decompress to a huge table.
    file = pa.BufferReader(content)
    metadata = pyarrow.parquet.read_metadata(file)
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    limits.check_limit(sum(chunk.num_values for chunk in chunks), limits.MAX_CELLS, "cells")
    text_chunks = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    text_bytes = sum(chunk.total_uncompressed_size for chunk in text_chunks)
    limits.check_limit(text_bytes, limits.MAX_FILE_BYTES, "bytes of text when unpacked")

    # A dictionary column stores a repeated string once. Arrow cannot read delta encodings as one.
    text_paths = {chunk.path_in_schema for chunk in text_chunks}
    delta_paths = {chunk.path_in_schema for chunk in text_chunks if "DELTA" in str(chunk.encodings)}
    arrow_table = pyarrow.parquet.ParquetFile(
        file, metadata=metadata, read_dictionary=text_paths - delta_paths
    ).read()
    return _build_table(arrow_table, metadata.schema.to_arrow_schema())


def _build_table(arrow_table: pa.Table, declared_schema: pa.Schema) -> Table:
    """Take categories, text columns and the index from the schema that the file declares."""
    table = Table.from_columns(arrow_table.column_names, arrow_table.columns)
    pandas_metadata = declared_schema.pandas_metadata or {}
    categorical_names = {
        column["field_name"]
        for column in pandas_metadata.get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    for index, (field, cells) in enumerate(zip(declared_schema, arrow_table.columns, strict=True)):
        if field.name in categorical_names and pa.types.is_primitive(cells.type):
            table.columns[index] = cells.dictionary_encode()
        elif not pa.types.is_dictionary(field.type) and not pa.types.is_primitive(field.type):
            table.declared_text_indices.add(index)
    # pandas stores its index as the last column, which would otherwise be the default target.
    index_columns = pandas_metadata.get("index_columns", [])
    table.ignored_columns = {name: "row names" for name in index_columns if isinstance(name, str)}
    return table
