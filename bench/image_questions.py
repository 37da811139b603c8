#!/usr/bin/env python3
"""Scores a trained vision model through `shoal eval`, beside transformers on the same questions.

The images are signs, tables and bar charts that this script draws, so the answers are known exactly. It needs
the Python packages of the tests.

Usage: bench/image_questions.py DIR [--model HuggingFaceTB/SmolVLM-256M-Instruct] [--images 18]
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import SHOAL, run
from PIL import Image, ImageDraw, ImageFont

SIZE = (1200, 300)
MAX_TOKENS = 12
SETTINGS = {"f32": ["--precision", "f32"], "fast": [], "nf4": ["--quantize", "nf4"]}
PLACES = ["library", "station", "harbour", "museum", "airport", "market", "theatre", "bakery"]
FRUITS = ["apples", "pears", "plums", "lemons", "melons", "grapes", "cherries"]
COLOURS = ["red", "blue", "green", "purple", "black"]

Questions = dict[str, str]  # with their answers


def write(canvas: ImageDraw.ImageDraw, x: float, y: float, text: object, size: int, colour: str) -> None:
    canvas.text((x, y), str(text), colour, ImageFont.load_default(size), anchor="mm")


def draw_sign(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Questions:
    place, colour, metres = rng.choice(PLACES), rng.choice(COLOURS), rng.randrange(100, 990, 10)
    canvas.rectangle((0, 0, *SIZE), colour)
    write(canvas, 600, 150, f"{place.upper()}   {metres} m", 110, "white")
    return {
        "Which place does the sign name?": place,
        "What number is on the sign?": str(metres),
        "What is the background color of the sign?": colour,
    }


def draw_table(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Questions:
    fruits, prices, stock = (
        rng.sample(FRUITS, 3),
        rng.sample(range(11, 99), 3),
        rng.sample(range(101, 999), 3),
    )
    for row, cells in enumerate([("Fruit", "Price", "Stock"), *zip(fruits, prices, stock, strict=True)]):
        for column, cell in enumerate(cells):
            canvas.rectangle((400 * column, 75 * row, 400 * column + 400, 75 * row + 75), outline="black")
            write(canvas, 400 * column + 200, 75 * row + 38, cell, 44, "black")
    first, second, third = rng.sample(range(3), 3)
    return {
        f"What is the price of {fruits[first]}?": str(prices[first]),
        f"What is the stock of {fruits[second]}?": str(stock[second]),
        f"Which fruit has a price of {prices[third]}?": fruits[third],
    }


def draw_chart(canvas: ImageDraw.ImageDraw, rng: random.Random) -> Questions:
    sales = dict(zip(rng.sample(FRUITS, 4), rng.sample(range(15, 100, 7), 4), strict=True))
    for index, (fruit, sold) in enumerate(sales.items()):
        middle, top = 300 * index + 150, 245 - 2 * sold
        canvas.rectangle((middle - 80, top, middle + 80, 245), "steelblue")
        write(canvas, middle, top - 22, sold, 36, "black")
        write(canvas, middle, 272, fruit, 36, "black")
    asked = rng.choice(list(sales))
    return {
        "Which fruit has the highest bar?": max(sales, key=sales.__getitem__),
        "Which fruit has the lowest bar?": min(sales, key=sales.__getitem__),
        f"What is the value for {asked}?": str(sales[asked]),
    }


def write_items(folder: Path, image_count: int) -> list[dict[str, Any]]:
    rng = random.Random(1)
    items = []
    for index in range(image_count):
        draw = [draw_sign, draw_table, draw_chart][index % 3]
        image = Image.new("RGB", SIZE, "white")
        questions = draw(ImageDraw.Draw(image), rng)
        image.save(folder / f"{index}.png")
        # vqa_accuracy ignores case and punctuation, and needs four equal answers for a full score.
        items += [
            {"image": f"{index}.png", "prompt": f"{question} Answer briefly.", "answers": [answer] * 4}
            for question, answer in questions.items()
        ]
    (folder / "items.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    return items


def answers_of_transformers(name: str, folder: Path, items: list[dict[str, Any]]) -> list[str]:
    """In float32. Like Shoal, it encodes an image once for all of its questions."""
    torch.set_grad_enabled(False)
    library: Any = transformers
    model = library.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    processor = library.AutoProcessor.from_pretrained(name)
    features: dict[str, torch.Tensor] = {}
    answers = []
    for item in items:
        content = [{"type": "image"}, {"type": "text", "text": item["prompt"]}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = processor(text=text, images=[Image.open(folder / item["image"])], return_tensors="pt")
        if item["image"] not in features:
            [features[item["image"]]] = model.get_image_features(inputs["pixel_values"]).pooler_output
        ids = inputs["input_ids"]
        embeddings = model.get_input_embeddings()(ids)
        embeddings[ids == model.config.image_token_id] = features[item["image"]].flatten(end_dim=-2)
        output = model.generate(inputs_embeds=embeddings, max_new_tokens=MAX_TOKENS, do_sample=False)
        answers.append(processor.decode(output[0], skip_special_tokens=True))
    return answers


def evaluate(name: str, folder: Path, label: str) -> tuple[list[str], float]:
    """The answers, and how many of them `shoal eval` finds right."""
    flags = ["--metric", "vqa_accuracy", "--max-tokens", MAX_TOKENS, *SETTINGS[label]]
    run(SHOAL, "eval", name, "--data", folder / "items.jsonl", "--output", folder / label, *flags)
    lines = [json.loads(line) for line in (folder / label / "predictions.jsonl").read_text().splitlines()]
    return [line["text"] for line in lines], sum(line["score"] for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new folder for the images and the results")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--images", type=int, default=18, help="each has three questions")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    items = write_items(options.folder, options.images)

    def show(label: str, right: float, same: int, start: float) -> None:
        seconds = time.perf_counter() - start
        print(
            f"{label:<20}{right:.0f} of {len(items)} right, {same} as in transformers, {seconds:.0f} s",
            flush=True,
        )

    start = time.perf_counter()
    theirs = answers_of_transformers(options.model, options.folder, items)
    bare = [answer.strip().removesuffix(".").lower() for answer in theirs]
    show(
        "transformers, f32",
        sum(said == item["answers"][0] for said, item in zip(bare, items, strict=True)),
        len(items),
        start,
    )
    for label in SETTINGS:
        start = time.perf_counter()
        ours, right = evaluate(options.model, options.folder, label)
        show(
            f"Shoal, {label}",
            right,
            sum(own == other for own, other in zip(ours, theirs, strict=True)),
            start,
        )


if __name__ == "__main__":
    main()
