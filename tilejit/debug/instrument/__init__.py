"""The deep checks as Tile IR, for the JIT to compile.

An instrumented kernel fails an assertion wherever the checked interpreter might have a finding.
One that finishes has none. After one that fails, the interpreter says what is wrong, if anything.
"""
