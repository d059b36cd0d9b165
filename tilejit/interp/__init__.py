"""The reference interpreter: Tile IR's meaning, written in NumPy.

A tile is an array of unsigned bit patterns, whatever its element type. `numbers` reads and rounds
those bits; `integers`, `floats`, `tiles` and `reductions` give the ops that have no effect;
`views`, `memory` and `atomics` give the ones that have; `interpreter` runs the blocks, one at a
time.
"""
