# %% [markdown]
# # Fields from receipts
#
# A vision model reads receipts into a schema. Run this as a script, or cell by cell in Jupyter or VS Code. It
# needs `pip install pillow pydantic pandas`, and downloads SmolVLM (510 MB).

# %% Draw some receipts.
import random
from typing import Any

import pandas
import pydantic
from PIL import Image, ImageDraw, ImageFont

import shoal

SHOPS = ["Harbour Cafe", "Corner Books", "Green Grocer", "City Bakery"]
GOODS = ["Coffee", "Bread", "Apples", "Notebook", "Tea", "Soup"]


def draw_receipt(seed: int) -> tuple[Image.Image, dict[str, Any]]:
    dice = random.Random(seed)
    prices = {name: dice.randrange(100, 2000) / 100 for name in dice.sample(GOODS, 2)}
    truth = {"shop": dice.choice(SHOPS), "date": f"2026-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}"}
    total = round(sum(prices.values()), 2)
    lines = [
        truth["shop"],
        f"Date: {truth['date']}",
        *(f"{name}  {price:.2f}" for name, price in prices.items()),
        f"Total: {total:.2f}",
    ]
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).text((40, 50), "\n".join(lines), "black", ImageFont.load_default(44), spacing=40)
    return image, {**truth, "total": total}


images, truths = zip(*(draw_receipt(seed) for seed in range(8)), strict=True)


# %% Say what to extract.
class Receipt(pydantic.BaseModel):
    shop: str = pydantic.Field(max_length=30)
    date: str = pydantic.Field(json_schema_extra={"format": "date"})
    total: float


QUESTION = "Give the shop's name, the date and the total of this receipt as JSON."
params = shoal.SamplingParams(
    temperature=0, max_tokens=80, structured_outputs=shoal.StructuredOutputsParams(json=Receipt)
)

# %% Load the model on two ranks. One tile of 512 pixels holds a receipt.
llm = shoal.LLM("HuggingFaceTB/SmolVLM-256M-Instruct", tensor_parallel_size=2, do_image_splitting=False)

# %% Read all receipts as one batch.
outputs = llm.chat([[{"role": "user", "content": QUESTION, "images": [image]}] for image in images], params)
found = pandas.DataFrame(Receipt.model_validate_json(it.outputs[0].text).model_dump() for it in outputs)
print(found)
right = found == pandas.DataFrame(truths)
print(f"{right.sum().sum()} of {right.size} fields are right")
