name: vendor_drop
connections:
  drop: {type: files, path: incoming}
  lake: {type: delta, path: lake}
