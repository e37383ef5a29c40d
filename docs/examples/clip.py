import kernbench


@kernbench.register("clip", when="after_step", tuned="bound")
def clip(module, bound: float = 0.1):
    """after each step, clamp every weight to ±bound"""
    module.weight.clamp_(-bound, bound)
