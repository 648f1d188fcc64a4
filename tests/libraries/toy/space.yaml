library: toy

knobs:
  lanes: {type: count, most: 16, bytes_each: 256}

per_call:
  allreduce:
    - algorithm: striped
      lanes: [0, 16]
    - algorithm: serial
