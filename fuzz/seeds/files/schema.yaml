type: object
properties:
  a: &x {type: integer}
  b: *x
