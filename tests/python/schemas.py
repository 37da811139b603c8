"""Random JSON schemas, of the kinds that Pydantic, Zod and people write."""

import random

NAMES = ["a", "id", "total", "né", "first name", 'q"', "type", "properties", "title", "$ref", "a/b"]
PATTERNS = [
    r"^[A-Z]{2}-\d{3}$",
    r"^\w+@\w+$",
    r"\s\S",
    r"^[\x7f-\xa1]±1$",
    r"^.{2,4}$",
    r"^a(\.\d+)?$|^[\^-]\ [^\W\d]$",
    r"(?:[\]x-z]{,2}\n){2}",
    r"^[^a]{3}$",
    "^(é|空).$",
    r"^\D\W$",
    r'^"\\$',
]
FORMATS = ["date", "date-time", "time", "uuid", "ipv4", "email", "colour"]
VALUES = [None, True, 0, -2.5, "", "°C", 'a"b\\', "é\n", [1, "a"], {"b": 1, "a": 2}]


class Schemas:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def whole(self):
        schema = self.record(0) if self.random.random() < 0.7 else self.any(0)
        return schema | ({"$defs": self.definitions} if self.definitions else {})

    def some(self, **keywords):
        return {key: value for key, value in keywords.items() if self.random.random() < 0.5}

    def any(self, depth):
        simple = [self.text, self.text, self.number, self.number, self.values, self.flag]
        nested = [
            self.array,
            self.record,
            self.mapping,
            self.union,
            self.tagged,
            self.reference,
            self.extended,
        ]
        return self.random.choice(simple + (nested if depth < 3 else []))(depth + 1) | self.some(
            description="d"
        )

    def text(self, _):
        least = self.random.randrange(4)
        lengths = self.some(minLength=least, maxLength=least + self.random.randrange(6))
        kinds = [
            {},
            lengths,
            lengths,
            {"pattern": self.random.choice(PATTERNS)},
            {"format": self.random.choice(FORMATS)},
        ]
        return {"type": self.random.choice(["string", "string", ["string", "null"]])} | self.random.choice(
            kinds
        )

    def number(self, _):
        least = self.random.choice([-1000, -7.5, -1, 0, 0.25, 3, 998])
        bounds = {
            self.random.choice(["minimum", "exclusiveMinimum"]): least,
            self.random.choice(["maximum", "exclusiveMaximum"]): least
            + self.random.choice([2, 2.5, 40, 1e6]),
        }
        if self.random.random() < 0.1:
            return {"type": "integer", "multipleOf": self.random.randrange(2, 9)}
        return self.some(**bounds) | {"type": self.random.choice(["integer", "number"])}

    def values(self, _):
        chosen = self.random.sample(VALUES, 3)
        return self.random.choice(
            [{"enum": chosen}, {"const": chosen[0]}, {"enum": [*chosen, "x"], "type": "string"}]
        )

    def flag(self, _):
        return self.random.choice([{"type": "boolean"}, {"type": ["boolean", "null"]}, {}])

    def array(self, depth):
        least = self.random.randrange(3)
        if self.random.random() < 0.2:
            return {
                "type": "array",
                "prefixItems": [self.any(depth), self.any(depth)],
                "minItems": 2,
                "maxItems": 2,
            }
        return {"type": "array"} | self.some(items=self.any(depth), minItems=least, maxItems=least + 2)

    def record(self, depth):
        names = self.random.sample(NAMES, self.random.randrange(1, 4))
        rest = self.random.choice([False, False, True, {"type": "integer"}])
        required = self.random.sample(names, self.random.randrange(len(names) + 1))
        schema = {"properties": {name: self.any(depth) for name in names}, "required": required}
        return {"type": "object"} | schema | self.some(additionalProperties=rest)

    def mapping(self, depth):
        kinds = [
            {},
            {"required": ["k"]},
            {"additionalProperties": self.any(depth)},
            {"patternProperties": {"^k[0-9]$": self.any(depth)}},
            {"propertyNames": {"enum": ["x", "y"]}, "additionalProperties": self.any(depth)},
        ]
        return {"type": "object"} | self.random.choice(kinds)

    def union(self, depth):
        if self.random.random() < 0.3:
            return {"type": "integer", "anyOf": [{"maximum": -5}, {"minimum": 5}]}
        return {"anyOf": [self.any(depth), self.any(depth)]}

    def define(self, schema):
        name = f"Part{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    def tagged(self, depth):
        kinds = [
            {"type": "object", "properties": {"kind": {"const": it}, "v": self.any(depth)}} for it in "xy"
        ]
        return {"oneOf": [self.define(it) for it in kinds], "discriminator": {"propertyName": "kind"}}

    def reference(self, depth):
        if self.random.random() < 0.5:
            return self.define(self.any(depth))
        tree = self.define({"type": "object", "properties": {"v": self.flag(depth)}, "required": ["v"]})
        self.definitions[tree["$ref"].split("/")[-1]]["properties"]["next"] = tree
        return tree

    def extended(self, depth):
        base = self.define({"type": "object", "properties": {"base": self.any(depth)}, "required": ["base"]})
        more = {"properties": {"more": self.any(depth)}, "required": ["more"]}
        return self.random.choice([{"allOf": [base, more]}, base | more])
