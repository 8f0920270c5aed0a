"""The data model: protobuf schemas, dtypes, shapes, errors, and the codecs between them."""
