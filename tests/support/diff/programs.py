"""Short random programs, dense in what `diff` reasons about: control flow, order and integers."""

I32, POINTER = "tile<i32>", "tile<ptr<i32>>"
PREDICATES = ["equal", "not_equal", "less_than", "less_than_or_equal", "greater_than"]
BINARY = ["addi", "subi", "muli", "xori", "andi", "mini signed", "maxi signed", "mini unsigned"]


class Program:
    """Two arrays of 4, which may overlap, and one number."""

    def __init__(self, random):
        self.random, self.lines, self.count = random, [], 0
        self.numbers, self.tokens = ["%n", "%id", "%c0", "%c1", "%c3"], ["%t"]
        self.statements(random.randint(3, 6), "return", 0)
        self.store()

    def __str__(self):
        head = [f"entry @k(%p: {POINTER}, %q: {POINTER}, %n: {I32}) {{", "%t = make_token : token"]
        head += [f"%c{n} = constant <i32: {n}> : {I32}" for n in (0, 1, 3)]
        return "\n".join([*head, f"%id, %y, %z = get_tile_block_id : {I32}", *self.lines, "}"])

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def define(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def number(self):
        return self.random.choice(self.numbers + self.numbers[-3:] * 3)

    def condition(self):
        predicate = self.random.choice(PREDICATES)
        return self.define(
            f"cmpi {predicate} {self.number()}, {self.number()}, signed : {I32} -> tile<i1>"
        )

    def address(self):
        index = self.define(f"andi {self.number()}, %c3 : {I32}")
        return self.define(
            f"offset %{self.random.choice('pq')}, {index} : {POINTER}, {I32} -> {POINTER}"
        )

    def load(self):
        value, token, address = self.name(), self.name(), self.address()
        after = self.random.choice(self.tokens)
        types = f"{POINTER} -> {I32}, token"
        self.lines.append(f"{value}, {token} = load_ptr_tko weak {address} token={after} : {types}")
        self.numbers.append(value)
        self.tokens.append(token)

    def store(self):
        operands = f"{self.address()}, {self.number()} token={self.random.choice(self.tokens)}"
        self.tokens.append(
            self.define(f"store_ptr_tko weak {operands} : {POINTER}, {I32} -> token")
        )

    def arithmetic(self):
        name, _, sign = self.random.choice(BINARY).partition(" ")
        self.numbers.append(self.define(f"{name} {self.number()}, {self.number()} {sign} : {I32}"))

    def leave(self, terminator, *first):
        values = [*first, self.number(), self.number()] if terminator != "return" else []
        types = f" : {', '.join([I32] * len(values))}" if values else ""
        self.lines.append(f"{terminator} {', '.join(values)}{types}")

    def region(self, head, arguments, exits, depth, ending, *first, start=()):
        outside = self.numbers, self.tokens
        self.numbers, self.tokens = self.numbers + arguments, list(self.tokens)
        self.lines += [f"{head} {{", *start]
        self.statements(self.random.randint(0, 3), exits, depth + 1)
        self.leave(ending, *first)
        self.lines.append("}")
        self.numbers, self.tokens = outside

    def statements(self, count, exits, depth):
        for _ in range(count):
            kind = self.random.choice(
                ["if", "for", "loop", "exit", "", "", "", ""][4 * (depth > 1) :]
            )
            results, carried = [self.name(), self.name()], [self.name(), self.name()]
            head = f"{', '.join(results)} = {kind}"
            initial = ", ".join(f"{name} = {self.number()}" for name in carried)
            if kind == "if":
                self.region(
                    f"{head} {self.condition()} -> ({I32}, {I32})", [], exits, depth, "yield"
                )
                self.region("else", [], exits, depth, "yield")
            elif kind == "for":
                counter, end = self.name(), self.random.choice(["%c3", "%id"])
                head += f" {counter} in (%c0 to {end}, step %c1) : {I32} iter_values({initial})"
                self.region(
                    f"{head} -> ({I32}, {I32})", [counter, *carried], "continue", depth, "continue"
                )
            elif kind == "loop":
                trips, following, done = self.name(), self.name(), self.name()
                start = [
                    f"{following} = addi {trips}, %c1 : {I32}",
                    f"{done} = cmpi equal {trips}, %c3, signed : {I32} -> tile<i1>",
                    f"if {done} {{ break {', '.join(carried)} : {I32}, {I32} }}",
                ]
                head += (
                    f" iter_values({trips} = %c0, {initial}) : {I32}, {I32}, {I32} -> {I32}, {I32}"
                )
                inner = "break return" if "return" in exits else "break"
                self.region(head, carried, inner, depth, "continue", following, start=start)
            elif kind == "exit":
                ending = self.random.choice(exits.split())
                self.region(f"if {self.condition()}", [], exits, depth, ending)
            else:
                self.random.choice([self.load, self.store, self.arithmetic])()
            self.numbers += results * (kind in ("if", "for", "loop"))
