from adjoin.compiler.optimise import unroll_and_jam


def jam_every_nest(patch):
    """Whether it pays or not, and in so few lanes that small loops have several groups."""
    patch.setattr(unroll_and_jam._Plan, "burden", lambda *_: 0)
    patch.setattr(unroll_and_jam, "FEWEST_TRIPS", 2)
    patch.setattr(unroll_and_jam, "MOST_LANES", 2)
