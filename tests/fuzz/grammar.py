"""What random programs are made of. `programs.py` fills in each {symbol} with one of its lines.

The first line of a symbol is the simplest, and a line that is repeated is more likely. `{symbol:name}` expands in
another scope, which `programs.SCOPES` describes, and `{symbol=a}` gives the same text each time that a line has it.

Vectors have len(x) elements, at least 4, matrices are square, and 0 <= n <= len(x) - 2. An {inner} index has both
neighbours, and a {whole} one is only in range. Comparisons have an odd offset, so that rounding decides none.
"""


def lines(text):
    return [line.strip().replace("; ", "\n") for row in text.strip().splitlines() for line in row.split(" | ")]


# The slices that give each length. A {cut} has the scope's length, and a {down} its height.
CUTS = {
    "all": ": | : | ::-1",
    "less one": "1: | :-1 | :0:-1",
    "less two": "1:-1 | :-2 | 2:",
    "three": ":3 | -3: | 1:4 | {inner=a} - 1:{inner=a} + 2",
    "n": ":n | 1:n + 1 | n:0:-1",
    "half": "1::2 | :-1:2",
}
LENGTHS = "all", "all", "all", "less one", "less two", "less two", "three", "three", "n", "half"

NAMES = {
    "vector": """x | x | u | u | u | v | v | y | w | c | box.values | table["values"] | rows[0] | rows[-1]""",
    "matrix": "m | z",
    "number": """p | p | q | s | box.gain | table["gain"] | kept[-1]""",
    "index": """
        0 | 1 | -1 | n | k % len(x) | {inner} | {inner} | {inner} | {inner} - 1 | {inner} + 1 | {inner} - 1
        {inner} + 1 | {inner} - 3 | {whole} | {whole} | {whole} | {whole} | {whole} - 1 | ({whole} + 1) % len(x)
        -1 - {whole} | {whole} // 2 | order[{whole}] | min({whole} + 1, n) | {whole} | {inner} | {risky}""",
    "near": "{inner} | {inner} | {inner} - 1 | {inner} + 1",
    "risky": "k | n + 2 | {whole} + 1 | {whole} + n | {inner} - k | 2 * {inner}",
    "element": """
        {vector}[{index}] | {vector}[{index}] | {vector}[{index}] | {vector}[{index}] | {matrix}[{index}, {index}]
        {matrix}[{index}, {index}] | small[{third}] | {vector}[::-1][{index}] | {matrix}[{index}][{index}]
        {vector}[{near}] | {vector}[{near}] | {matrix}[{near}, {near}] | {matrix}.reshape(-1)[{index} * len(x) + n]""",
    "third": "0 | 1 | 2 | 0 | 1 | -1 | k % 3 | {whole} % 3",
    "place": """
        {vector}[{cut}] | {vector}[{cut}] | {vector}[{cut}] | {entire} | {entire} | {entire} | {triple} | {triple}
        {matrix}[{index}, {cut}] | {matrix}[{cut}, {index}] | {vector}[::-1][{cut}]""",
    "entire": "{vector}",
    "triple": "small | tiny",
    "patch": "{matrix}[{down}, {cut}] | {matrix}[{down}, {cut}] | {matrix}.T[{down}, {cut}]",
}

EXPRESSIONS = {
    "leaf": "{element} | {element} | {element} | {element} | {number} | {number} | 0.3 | 0.1 * {whole} | 0.2 * k",
    "scalar": """
        {leaf} | {leaf} | {leaf} | {leaf} | {leaf} | {element} | {element} | {element} | ({leaf} + {element})
        ({scalar} + {scalar}) | ({scalar} - 0.5 * {scalar}) | {leaf} * {scalar} | np.sin({scalar} * {leaf})
        np.tanh({scalar}) * {scalar} | {scalar} / (2.0 + ({scalar}) ** 2) | np.exp(-({scalar}) ** 2) | {kinked}
        {reduced} | {counted} | {shortcut} | {alike}
        (0.5 * {vector=a}[{inner=b} - 1] - {vector=a}[{inner=b}] * {leaf} + 0.3 * {vector=a}[{inner=b} + 1])
        ({matrix=a}[{inner=b} - 1, {inner=c}] * {matrix=a}[{inner=b}, {inner=c} + 1] - {matrix=a}[{inner=b}, {inner=c}])
        {call}""",
    "kinked": """
        abs({scalar}) | max({scalar}, {leaf}) | min({leaf}, 0.123) | ({scalar} if {test} else {leaf})
        ({vector}[{whole=a} + 1] if {whole=a} + 1 < len(x) else {leaf})""",
    # Integers of every width, which wrap, and Python's, which do not.
    "counted": """
        (octets[{index}] {wrapping} shorts[{index}]) * {leaf} / 2.0**15 | {leaf} * 10**23 / 6e22
        {leaf} * ({narrow=a}[{index}] {wrapping} {narrow=a}[{index}] > {narrow=a}[0])
        {leaf} / 2 ** (60 + 3 * n) * 1e18
        {leaf} * (({narrow=a}[{index}] {wrapping} {narrow=a}[1]) % 7) | (n + 3) ** 41 / (n + 3.0) ** 41 * {leaf}
        {leaf} * np.sum(({narrow=a} {wrapping} {narrow=a}[::-1]) % 3) | {leaf} * (n * 2**61 * 5 % 16 + 1) / 8
        {leaf} * int(1e20 * (n + 1)) / 1e20 | np.full(2, 1 if {test} else 0.5).itemsize * 0.1 * {leaf}
        {leaf} * isinstance(n if {test} else 0.5, int)""",
    "narrow": "octets | shorts | words | keys",
    "wrapping": "+ | - | * | ^",
    # Smooth functions of `zeros`, which are differentiated, and exactly zero.
    "shortcut": """
        (0.0 if zeros[{index=a}] == 0 else zeros[{index=a}] * {leaf})
        np.sum(np.where(zeros != 0, zeros * {vector}, 0))
        (np.expm1(zeros[{index=a}]) / zeros[{index=a}] if zeros[{index=a}] else 1.0) * {leaf}
        np.cos(np.linalg.norm(zeros)) * {leaf} | np.sign(zeros[0]) * abs(zeros[0]) * {leaf}
        np.sum(np.sqrt(np.maximum({vector} - 0.123, 0)) ** 3) | np.exp(-np.inf * (1 + ({leaf}) ** 2))""",
    "alike": """
        {leaf} * (box is boxes[{third} % 2]) | {leaf} * boxes.count(box) | {leaf} * (box in boxes) | boxes[0].gain
        {leaf} * len(set(boxes)) | {leaf} * (Box(x, s) != box) | {leaf} * (id(boxes[1]) == id(box))""",
    "reduced": """
        0.3 * np.sum({array:any}) | 0.3 * np.dot({array}, {place}) | 0.1 * np.sum({grid:any}) | np.max({array:all})
        np.prod(np.cos({place:any})) | 0.3 * np.sum({vector}[:{whole}]) | 0.3 * np.sum({vector}[{vector} > 0.123])
        0.3 * sum(np.sin(e * {leaf}) for e in {place:any}) | 0.3 * np.sum(trail) | np.mean({array:all})
        {vector}[np.argmax({vector} + 0.123 * ramp)] | np.linalg.norm({place:all} + 0.123)""",
    "call": """
        mix({vector}, {leaf}) | descend({place:all}, {leaf}, n) | nested({leaf}) | box.step({vector})
        helper({place:all}, {vector}, m, {leaf}, n, c, ramp, order, steps) | nested({leaf})
        jitted({vector}, {leaf}, n) | settled({leaf})""",
    "array": """
        {place} | {place} | {place} | {place} | {place} | {place} * {leaf} | ({place} + {place})
        ({array} + {array}) | ({array} - 0.5 * {array}) | np.sin({array} * {place}) | np.tanh({array}) * {array}
        ({array} + {scalar}) | {array} / (2.0 + {place} ** 2) | np.cos({place})
        ({vector=a}[{cut}] - 0.5 * {vector=a}[{cut}] * {vector=a}[{cut}]) | {place}.copy()
        {routine} | {routine} | {odd}""",
    "routine": """
        np.maximum({array}, {place} + 0.123) | np.where({place} > 0.123, {array}, {leaf}) | np.abs({array})
        0.5 * np.cumsum({array}) | np.tanh({grid} @ {array})[:1].sum() * {place} | 0.3 * np.sum({grid}, axis=0)
        np.tanh({matrix} @ {array:all})[{cut}] | np.roll({array:all}, {index})[{cut}] | {vector}[order][{cut}]
        np.concatenate(({vector}[1:], {vector}[:1]))[{cut}] | ({array} * {vector}[:1])
        np.full_like({place}, {leaf}) | np.array([e * {leaf} for e in {vector}])[{cut}] | np.sort({array})
        np.diag({matrix})[{cut}].copy() | np.where({place=a} > 0.123, np.sqrt({place=a}), 0.3)
        scaled({place}, {leaf}) | np.clip({array}, -0.345, 0.456)""",
    "odd": """
        ({array:all} * {vector}[:1 if {test} else len(x)])[{cut}] | np.real(({place} + 1j) * np.exp(1j * {place}))
        np.stack(({place}, {array}))[k % 2] | (np.arange(len(x)) * {leaf})[{cut}] | ({place} > 0.123) * {array}
        ({matrix}[:, None] * {matrix}[None])[{index}, {cut}, {index}] | np.asarray({leaf}) * {place}""",
    "grid": """
        {patch} | {patch} | {patch} | ({grid} + {grid}) | np.sin({grid} * {patch}) | {grid} * {leaf}
        ({grid} - {array}) | ({grid:turned}).T | ({array:turned})[:, None] * {array}
        np.tanh({matrix} @ {matrix})[{down}, {cut}]
        ({matrix=a}[{down}, {cut}] - 0.5 * {matrix=a}[{down}, {cut}] * {matrix=a}[{down}, {cut}])""",
    "test": """
        {leaf} > 0.123 | {element} < {leaf} + 0.123 | k % 2 | {index} > 1 | n > 1 | {whole} % 2 == 0
        {whole} != {index} | ({whole} < n and {element} > -0.123) | (k > 1 or not {element} > 0.123) | flag
        any(e > 0.567 for e in {place:any})""",
}

STATEMENTS = {
    "assign": "= | = | = | += | += | -=",
    "statement": """
        {simple} | {simple} | {simple} | {simple} | {simple} | {simple} | {loop} | {loop} | {loop} | {loop}
        {branch} | {branch} | {kernel} | {stencil} | {simple} | {left} | {left} | {number} += {call}""",
    "simple": """
        {element} {assign} {scalar} | {element} {assign} {scalar} | {element} {assign} {scalar}
        {number} {assign} {scalar} | {number} += {scalar} | {place} {assign} {array} | {place} {assign} {array}
        {patch} {assign} {grid} | {vector} = {array:all} | {rebinding} | {rebinding} | {overwrite} | {counting}
        {structure} | {number} = {call}""",
    "rebinding": """
        {vector} = {vector} | {vector=a}, {vector=b} = {vector=b}, {vector=a} | {vector} = {place:all} | m, z = z, m
        {vector=a}, {vector=b}, {vector=c} = {vector=b}, {vector=c}, {vector=a} | {matrix} = {matrix}.T
        {matrix} = {grid:all} | {vector} = {vector} if {test} else {array:all} | {triple} = {array:three}
        {vector=a} = np.tanh({vector=a}) * {leaf} + 0.5 * {vector=a} | {vector} = np.zeros(len(x))
        trail = {place:any} | trail = np.concatenate((trail[-2:], {array:any}))
        {number=a}, {number=b} = {number=b}, {number=a}""",
    "overwrite": """
        {place}[:] {assign} {scalar} | {element} *= np.cos({scalar}) | {place} *= np.cos({array})
        {patch} {assign} {array} | {element=a}, {element=b} = {element=b}, {element=a}
        {vector}[order] {assign} {array:all} | trail *= {leaf} | {vector}[{vector} > 0.123] {assign} {leaf}
        np.add.at({vector}, order, {array:all}) | {element} = {element}
        {vector}[:{whole=a}] {assign} {vector}[1:{whole=a} + 1] * {leaf}
        np.multiply({array}, {place}, out={place}) | {vector}[{whole=a}:] {assign} np.sin({vector}[{whole=a}:])
        {place} /= 2.0 + ({leaf}) ** 2 | {place}[:] = 0.0""",
    "counting": """
        k += 1 | k += 1 | {number} = k | k -= 1 | k = {index} | k += int({element} > 0.123) | k = 2 * k % 5
        flag = {element} > 0.123""",
    "structure": """
        kept.append({scalar}) | rows.append({array:all}) | rows.append({vector}) | box = Box({vector}, {leaf})
        table = dict(values={array:all}, gain={leaf}) | kept[0] {assign} {scalar} | rows = [{vector}, {array:all}]
        {vector}, {number} = split({vector}, {vector}) | kept.append({leaf}); {number} = kept.pop(0)""",
    "loop": """
        for {new} in range(1, len(x) - 1):; {block:inner} | for {new} in range(len(x)):; {block:whole}
        for {new} in range(1, len(x) - 1):; {block:inner} | for {new} in range(len(x)):; {block:whole}
        for {new} in range(1, n + 1):; {block:inner} | for {new} in range(n, 0, -1):; {block:inner}
        for {new} in range({inner}, len(x) - 1):; {block:inner} | for {new} in range({whole}):; {block:whole}
        for {new} in range(3):; {block:whole} | for {new} in range(0, len(x), 2):; {block:whole}
        for _ in range(steps):; {block:again} | for _ in range(steps):; {block:again} | {unusual}
        {unusual} | {unusual} | {unusual} | {unusual}""",
    "unusual": """
        {new} = 0; while {new} < n:;     {new} += 1; {block:inner}
        {new} = 0; while {new} < len(x) - 2 and {test}:;     {new} += 1; {block:inner}
        {new} = len(x); while True:;     {new} -= 1;     if {new} < 0:;         break; {block:whole}
        for {new}, q in enumerate({vector}):; {block:whole} | for u in {matrix}:; {block:again}
        for p, q in zip({place}, {array}):; {block:again} | for v in rows[-2:]:; {block:again}
        {new} = 0; while True:;     {new} += 1; {block:again};     if {new} > n:;         break;     q *= s
        for {new} in order:; {block:whole} | for {new} in range(n):; {block:whole}; else:; {block}""",
    "branch": """
        if {test}:; {block} | if {test}:; {block}; else:; {block} | if {test}:;     {leave}
        if {test}:; {block};     {leave} | if {test}:; {block}; elif {test}:;     {leave}; else:; {block}
        if {whole=a} + 2 < len(x):;     {vector}[{whole=a} + 2] {assign} {scalar}
        if {whole=a} + n >= len(x):;     {leave}; {number} += {vector}[{whole=a} + n]""",
    "left": """
        for {new} in range(len(x)):;     if {test:whole}:;         {leave:whole}; {block:whole}
        for {new} in range(1, len(x) - 1):; {block:inner};     if {test:inner}:;         {leave:inner}
        {new} = 0; while {new} < n:;     {new} += 1;     if {test:inner}:;         {leave:inner}; {block:inner}""",
    "leave": "break | continue | break | continue | return {result}",
    # Loops with no effect but a sum or a new array: these are reversed with no tape, or run in any order.
    "kernel": """
        total = 0.0; for {new} in {span}(len(x)):; {terms:whole}; {number} += 0.3 * total
        total = {leaf}; for {new} in {span}(1, len(x) - 1):; {terms:inner}; {number} -= 0.3 * total
        o = np.zeros(len(x)); for {new} in {span}(1, len(x) - 1):;     o[{new}] = {scalar:inner}; {vector} {assign} o
        o = np.empty(len(x)); for {new} in {span}(len(x)):;     o[{new}] = {scalar:whole}; {place:all} {assign} o""",
    # Shapes of code that a pass looks for, with names that may turn out to be the same array.
    "stencil": """
        {sweep} | {sweep} | for _ in range(steps):; {sweeps:again} | for _ in range(steps):; {sweeps:again}
        o = np.empty(len(x)); for _ in range(steps):;     o[:] = {array:all};     {vector} {assign} np.sin(o[::-1])
        k = {index}; for {new} in range(n):;     {vector}[k] {assign} {scalar:whole};     {counting:whole}
        {new} = 0; for {new} in range(n):; {block:whole}; {number} += {vector}[{new}]
        for {new} in range(17):;     {triple:three}[{new} % 3] = np.sin({scalar})""",
    "sweep": """
        for {new} in range(1, len(x) - 1):;     {vector}[{new}] {assign} {neighbours:inner}
        for {new} in range(1, n + 1):;     {update:inner};     {update:inner}
        for {new} in range(len(x) - 2, 0, -1):;     {update:inner}
        {vector=a}[1:-1] {assign} 0.3 * {vector=b}[2:] * {vector=b}[:-2] - {leaf} * {vector=b}[1:-1]
        {matrix=a}[1:-1, 1:-1] {assign} np.sin({matrix=b}[2:, 1:-1] * {matrix=b}[1:-1, :-2] - {matrix=b}[1:-1, 2:])
        {vector=a}, {vector=b} = {vector=b}, {vector=a} | {vector=a} = np.sin({vector=a}[::-1] + {array:all})""",
    "neighbours": """
        0.5 * ({vector=a}[{near}] + {vector=a}[{near}]) | np.sin({vector=a}[{near}] * {vector=a}[{near}] + {leaf})
        {leaf} * np.sin({matrix=a}[{index}, {near}] - {matrix=a}[{near}, {near}])""",
    "update": """
        {vector}[{near}] {assign} {neighbours} | {matrix}[{index}, {near}] {assign} {neighbours}
        {number} += {neighbours} | {number} = {neighbours}""",
    "span": "range | prange",
    "term": """
        total += {scalar} | total += {scalar} | total -= {scalar} | if {test}:;     total += {scalar}
        for {new} in range(len(x)):; {terms:whole} | for {new} in range(1, n + 1):; {terms:inner}
        work = {array}; work[:1] *= {leaf}; total += np.sin(work) @ work""",
}

# The variables of each shape, and how their sum may count towards the result. `ramp` gives each element its own weight.
USES = {
    """x y u v w c box.values table["values"] rows[0] rows[-1]""": """
        np.sin(#) @ ramp | np.sin(#) @ ramp | (#) @ ramp | np.sum(np.sin(# + ramp)) | (#)[1] ** 2
        sum(np.sin(e + f) for e, f in zip(#, ramp))""",
    "m z": "ramp[::-1] @ np.sin(#) @ ramp | np.sum(np.cos(# + ramp) * ramp[:, None]) | (#)[1] @ ramp",
    "small tiny": "np.sin(#) @ ramp[:3] | (#)[0] ** 2",
    """p q s box.gain table["gain"] sum(kept) sum(trail)""": "# | # | np.sin(#)",
}

# A program has only those of the following that it names. Each may name the ones before it.
LOCALS = {
    "u": "u = x.copy()",
    "v": "v = np.sin(y)",
    "w": "w = np.zeros(len(x))",
    "z": "z = np.outer(x, y)",
    "p": "p = s",
    "q": "q = 0.5",
    "k": "k = 0",
    "flag": "flag = False",
    "small": "small = np.array([s, 1.0, x[0]])",
    "tiny": "tiny = np.zeros(3)",
    "trail": "trail = x[:2] * 0.5",
    "kept": "kept = [s]",
    "rows": "rows = [u, 0.5 * y]",
    "table": "table = dict(values=x * 0.5, gain=s)",
    "boxes": "boxes = [Box(x * 0.5, s), box]",
}
ARGUMENTS = {
    "x": "rng.uniform(-1, 1, size)",
    "y": "rng.uniform(-1, 1, 2 * size)[::2]",
    "m": "rng.uniform(-1, 1, (size, size))",
    "s": "rng.uniform(0.2, 0.9)",
    "box": "Box(rng.uniform(-1, 1, size), 0.6)",
    "c": "rng.uniform(-1, 1, size)",
    "ramp": "np.linspace(0.3, 1.9, size)",
    "order": "rng.integers(0, size, size)",
    "zeros": "np.zeros(size)",
    "octets": "rng.integers(0, 2**8, size, np.uint8)",
    "shorts": "rng.integers(-(2**15), 2**15, size, np.int16)",
    "words": "rng.integers(0, 2**32, size, np.uint32)",
    "keys": "rng.integers(0, 2**64, size, np.uint64)",
}
DEFINITIONS = {
    "prange": "from numba import prange",
    "njit": "from numba import njit",
    "jitted": """@njit
def jitted(a, b, count):
    total, code = 0, np.uint8(200)
    for i in range(count + 1):
        total += np.sin(a[i] * b)
        code = code * 31 + i
    return 0.3 * total * (code % 5)""",
    "settled": """def settled(a):
    root = target = 2.0 + np.sin(a)
    while True:
        better = 0.5 * (root + target / root)
        if abs(better - root) < 1e-13:
            return better
        root = better""",
    "Box": """class Box:
    def __init__(self, values, gain):
        self.values, self.gain = values, gain

    def step(self, force):
        self.values += 0.3 * self.gain * force[::-1]
        self.gain = np.cos(self.values[0])
        return self.values[1]""",
    "mix": """def mix(a, b):
    a[0] = np.sin(a[-1] + b)
    return a[1] * b""",
    "scaled": """def scaled(a, b):
    a *= np.cos(b)
    return a""",
    "split": """def split(a, b):
    if a[0] > 0.123:
        return a, b[1]
    return a - b, a[2]""",
    "descend": """def descend(a, b, depth):
    if depth <= 0:
        return a[0] * b
    a[depth] = np.sin(a[depth - 1] + b)
    return descend(a[::-1], 0.5 * b, depth - 1) * a[depth]""",
}

# Each program does without some of these groups of words, so that what is left meets more often.
FEATURES = lines("""
    v | y | w | c | z | matrix patch grid | small tiny triple | box Box boxes | table | rows | kept | trail | k
    flag | q
    call scaled split | routine | odd | reduced | kinked | kernel | risky
    counted | shortcut | alike | order | rebinding | overwrite""")
GRAMMAR = {symbol: lines(text) for symbol, text in (NAMES | EXPRESSIONS | STATEMENTS).items()}
