"""A few made-up rows of each benchmark, with the columns and file names that it has on the Hub."""

import functools
import hashlib
import http.server
import io
import json
import re
import threading
from contextlib import contextmanager

import pyarrow
import pyarrow.parquet
from PIL import Image, ImageDraw, ImageFont

ONE_FILE = "-00000-of-00001.parquet"
SHORT_ANSWER = "Please answer directly with a single word or number."
LETTER_ANSWER = "Please answer directly with only the letter of the correct option and nothing else."


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


class SmallHub(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, and also its folders ORG/NAME as data sets."""

    def send_head(self):
        if listed := re.match(r"/api/datasets/([^/]+/[^/]+)/tree/", self.path):
            top = self.server.folder / listed[1]
            if not top.exists():
                return self.send_error(404)
            names = [str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()]
            listing = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names])
            self.send_response(200)
            self.end_headers()
            return io.BytesIO(listing.encode())
        self.path = re.sub(r"^/datasets(/[^/]+/[^/]+)/resolve/main", r"\1", self.path)
        return super().send_head()

    def end_headers(self):
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def hub_of(folder):
    """Its address."""
    folder.mkdir(exist_ok=True)
    handler = functools.partial(SmallHub, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def picture(text="", dots=0, colour="white", kind="PNG"):
    """As the Hub stores an image."""
    image = Image.new("RGB", (384, 256), colour)
    draw = ImageDraw.Draw(image)
    draw.text((192, 128), text, "black", ImageFont.load_default(64), "mm")
    for dot in range(dots):
        draw.ellipse((30 + 110 * dot, 90, 110 + 110 * dot, 170), "red")
    stream = io.BytesIO()
    image.save(stream, kind)
    return {"bytes": stream.getvalue(), "path": None}


def documents(answers):
    return [
        {
            "questionId": str(49153 + number),
            "question": "What word is written here?",
            "question_types": ["layout"],
            "image": picture(word),
            "docId": 14465,
            "answers": [word, word.lower()] if answers else None,
            "data_split": "val",
        }
        for number, word in enumerate(["Invoice", "Paris"])
    ]


def photographs(answers):
    return [
        {
            "question_type": "what color is the" if answers else None,
            "multiple_choice_answer": colour if answers else None,
            "answers": [{"answer": colour, "answer_confidence": "yes", "answer_id": i + 1} for i in range(10)]
            if answers
            else None,
            "image_id": 262148,
            "answer_type": "other" if answers else None,
            "question_id": 262148000 + number,
            "question": "What color is the wall?",
            "image": picture(colour=colour, kind="JPEG"),
        }
        for number, colour in enumerate(["blue", "green"])
    ]


def college_question(subject, options, answer, second_image=None):
    images = {"image_1": picture("12"), "image_2": second_image} | {f"image_{i}": None for i in range(3, 8)}
    return {
        "id": f"validation_{subject}_1",
        "question": "Which number does <image 1> show?",
        "options": str(options),
        "explanation": "",
        **images,
        "img_type": "['Diagrams']",
        "answer": answer,
        "topic_difficulty": "Easy",
        "question_type": "multiple-choice" if options else "open",
        "subfield": "Reading",
    }


def figure_question(pid, choices, answer, answer_type, precision=None):
    return {
        "pid": pid,
        "question": "Which number is shown?",
        "image": f"images/{pid}.jpg",
        "decoded_image": picture(answer),
        "choices": choices,
        "unit": None,
        "precision": precision,
        "answer": answer,
        "question_type": "multi_choice" if choices else "free_form",
        "answer_type": answer_type,
        "metadata": {"category": "math-targeted-vqa", "skills": ["arithmetic reasoning"]},
        "query": "Hint: Give the final value at the end.\nQuestion: Which number is shown?",
    }


def write_vision_benchmarks(hub, address):
    for dots in (2, 3):
        (hub / f"{dots}.png").write_bytes(picture(dots=dots)["bytes"])
    tables = {
        "Efficient-Large-Model/ai2d-no-mask/data/test": [
            {
                "question": "Which word is shown?",
                "options": ["Moon", "Sun"],
                "answer": "1",
                "image": picture("Sun"),
            },
            {
                "question": "Which number is shown?",
                "options": ["1", "0"],
                "answer": "0",
                "image": picture("1"),
            },
        ],
        "lmms-lab-encoder/ChartQA/data/test": [
            {"type": "human_test", "question": "Which number is shown?", "answer": it, "image": picture(it)}
            for it in ("42", "7.5")
        ],
        "lmms-lab-encoder/textvqa/data/validation": [
            {
                "image_id": "003a8ae2ef43b901",
                "question_id": 34602 + number,
                "question": "what does the sign say?",
                "question_tokens": ["what", "does"],
                "image": picture(word),
                "flickr_original_url": "https://example.invalid/1.jpg",
                "answers": [word.lower()] * 10,
                "image_classes": ["Sign"],
                "set_name": "val",
            }
            for number, word in enumerate(["STOP", "EXIT"])
        ],
        "xai-org/RealworldQA/data/test": [
            {
                "question": f"What color is the light?\n\nA. Red\nB. Green\n{LETTER_ANSWER}",
                "answer": "B",
                "image": picture(colour="green", kind="WEBP"),
            },
            {
                "question": f"How many red dots are there?\n{SHORT_ANSWER}",
                "answer": "2",
                "image": picture(dots=2, kind="WEBP"),
            },
        ],
        "MMMU/MMMU/Art/validation": [college_question("Art", ["7", "12", *"CDEFGH"], "B", picture("?"))],
        "MMMU/MMMU/Art/dev": [college_question("Art", [], "0")],
        "MMMU/MMMU/Math/validation": [college_question("Math", [], "['12', '12.0']")],
        "AI4Math/MathVista/data/testmini": [
            figure_question("1", ["3", "1"], "1", "text"),
            figure_question("2", None, "1.2", "float", 1.0),
            figure_question("3", None, "30", "integer"),
        ],
        "vikhyatk/CountBenchQA/data/test": [
            {
                "image": picture(dots=it),
                "text": "Red dots",
                "question": "How many dots are there?",
                "number": it,
            }
            for it in (2, 3)
        ],
        "allenai/pixmo-count/data/test": [
            {"image_url": f"{address}/{it}.png", "count": it, "points": None, "label": "Dots"}
            for it in (2, 3, 4)
        ],
    }
    for split, has_answers in (("validation", True), ("test", False)):
        tables[f"lmms-lab-encoder/VQAv2/data/{split}"] = photographs(has_answers)
        for subset in ("DocVQA", "InfographicVQA"):
            tables[f"lmms-lab-encoder/DocVQA/{subset}/{split}"] = documents(has_answers)
    for name, rows in tables.items():
        write_parquet(hub / (name + ONE_FILE), rows)


def word_problem(a, b):
    return {
        "question": f"Ann has {a:,} pens and buys {b} more. How many pens does she have?",
        "answer": f"She has {a}+{b}=<<{a}+{b}={a + b}>>{a + b} pens.\n#### {a + b:,}",
    }


def science_question(number, labels):
    thing, colour = [("grass", "green"), ("the sky", "blue"), ("snow", "white"), ("coal", "deep black")][
        number % 4
    ]
    texts = ["blue", "green", "white", "deep black", "pink"][: len(labels)]
    return {
        "id": f"Mercury_{number}",
        "question": f"What colour is {thing} on day {number}?",
        "choices": {"text": texts, "label": list(labels)},
        "answerKey": labels[texts.index(colour)],
    }


def exam_question(subject, number):
    return {
        "question": f" What is {number} plus one? ",
        "subject": subject,
        "choices": [str(number + (shift - number) % 4) for shift in range(4)],
        "answer": (number + 1) % 4,
    }


def story(number):
    is_guide = number % 2 == 1
    start = (
        "[header] How to boil an egg [title] Fill a pot with water. [step]"
        if is_guide
        else "A man stands on a roof."
    )
    endings = [
        "[substeps] Put the pot on the stove.",
        "starts pulling up tiles. ",
        "eats the [title] moon",
        'says "café" \\ twice',
    ]
    return {
        "ind": 24,
        "activity_label": "Food and Entertaining" if is_guide else "Roof shingle removal",
        "ctx_a": f"{number} {start}",
        "ctx_b": "" if is_guide else "hE",
        "ctx": "unused",
        "endings": endings,
        "source_id": "wikihow~1",
        "split": "val",
        "split_type": "indomain",
        "label": "0" if is_guide else "1",
    }


def write_text_benchmarks(hub, count):
    """With `count` items each. Python draws from a long list of examples otherwise than from a short one."""
    subjects = ("abstract_algebra", "us_foreign_policy")
    labels = ["ABCD", "1234", "ABCDE"]
    tables = {
        "openai/gsm8k/main/test": [word_problem(1000 if i == 2 else 1 + i, 1 + i % 3) for i in range(count)],
        "openai/gsm8k/main/train": [word_problem(2 + i % 7, 4 + i // 7) for i in range(30)],
        "allenai/ai2_arc/ARC-Challenge/test": [science_question(i, labels[i % 3]) for i in range(count)],
        "allenai/ai2_arc/ARC-Challenge/train": [science_question(100 + i, labels[i % 3]) for i in range(9)],
        "cais/mmlu/all/test": [exam_question(subjects[2 * i // count], i) for i in range(count)],
        "cais/mmlu/all/dev": [exam_question(subjects[i // 5], 100 + i) for i in range(10)],
        "Rowan/hellaswag/data/validation": [story(i) for i in range(count)],
        "Rowan/hellaswag/data/train": [story(100 + i) for i in range(25)],
    }
    for name, rows in tables.items():
        write_parquet(hub / (name + ONE_FILE), rows)
    return tables
