"""What the writers of random kernels for each rewrite have in common."""

import itertools


class ProgramWriter:
    odds = 0.05  # of an unusual choice

    def __init__(self, random):
        self.random, self.lines, self.scalars = random, [], []
        self.names = (f"%v{n}" for n in itertools.count())

    def rarely(self, usual, *others):
        return self.random.choice(others) if self.random.random() < self.odds else usual

    def op(self, text):
        self.lines.append(f"{(name := next(self.names))} = {text}")
        return name
