import json

from autotune.core.errors import InputError
from autotune.profile.target import Target, check_knobs, checked_algorithm

ALGORITHMS = ("serial", "striped")


class ToyTarget(Target):
    def check(self, rule):
        if rule.collective != "allreduce":
            raise InputError(f"Toy has no choice for {rule.collective}.", "Remove the rule.")
        check_knobs(rule, ["algorithm"], {"lanes": 16})
        checked_algorithm(rule, ALGORITHMS)

    def files(self, rules):
        rows = [[rule.ranks, rule.min_bytes, rule.max_bytes, dict(rule.config)] for rule in rules]
        return {"toy-rules.json": json.dumps(rows).encode()}

    def settings(self, folder, site):
        return {"TOY_RULES": str(folder / "toy-rules.json")}


TARGET = ToyTarget()
