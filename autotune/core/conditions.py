"""How calls are timed. Another choice may win under other conditions."""

DTYPE_BYTES = {
    "float32": 4,
    "bfloat16": 2,
    "float16": 2,
    "float64": 8,
    "int8": 1,
    "int32": 4,
    "int64": 8,
}
SHAPES = ("job", "node", "rail")
# Keys of a spec that a profile keeps, so that it can be verified wherever it is copied to.
CONDITIONS = ("dtype", "shapes", "under_load")
