# For an MPI that has no search space of its own. intelmpi.yaml and craympich.yaml are examples.
# schemas/search-space.schema.json has the keys. Copy this, list your variables and pass --space:
#
#   launch:
#     - {name: MY_MPI_ALLREDUCE_ALGORITHM, collective: allreduce, values: [1, 2, 3]}
#     - {name: MY_MPI_EAGER_LIMIT, values: [16384, 65536]}
#
# Knobs with a `collective` share launches: each launch tries the next value of every collective,
# and each collective is judged by its own cells. Such a knob is skipped if its collective is not
# tuned, or is a reduction under --keep-reductions.
library: mpi
