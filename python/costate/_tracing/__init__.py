"""Records a Python function as a kernel, by walking its syntax.

Python's own values are computed as the walk goes. An operation on an `Expr` or a `Field` calls the
library's builder, and a branch or a loop that depends on one becomes a branch or a loop of the IR.
Whatever the walk takes from outside the function gets a guard, which each launch checks.

Each module uses only those before it: `source`, `guards`, `values`, `spans`, `flow`, `builtins`,
`expressions`, `statements`, `kernels`.
"""
