"""Small data sets on disk, in the layouts that their publishers ship."""

import json

from support.tiny import picture


def image_bytes(number):
    return picture((number * 97 % 256, number * 57 % 256, number // 256))


def write_image(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image_bytes(number))


def flickr(folder, names, splits=None, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names, first):
        write_image(folder / "Flicker8k_Dataset" / name, number)
    lines = [f"{name}#{n}\tA dog, number {n} .\n" for name in names for n in range(2)]
    (folder / "Flickr8k.token.txt").write_text("".join(lines), "utf-8")
    for split, own in (splits or {}).items():
        (folder / f"Flickr_8k.{split}Images.txt").write_text("\n".join(own), "utf-8")
    return folder


def coco_document(references, **extra):
    return {
        "images": [
            {"id": n, "file_name": f"{n}.png", **{key: make(n) for key, make in extra.items()}}
            for n in range(len(references))
        ],
        "annotations": [
            {"id": 10 * n + m, "image_id": n, "caption": text}
            for n, own in enumerate(references)
            for m, text in enumerate(own)
        ],
    }


def coco(folder, count, first=0, **extra):
    for n in range(count):
        write_image(folder / "val2017" / f"{n}.png", first + n)
    (folder / "annotations").mkdir(exist_ok=True)
    document = coco_document([["A cat\non a mat."]] * count, **extra)
    (folder / "annotations" / "captions_val2017.json").write_text(json.dumps(document))
    return folder


def karpathy_document(captions, splits, coco_folder=None):
    return {
        "images": [
            {"filename": name, "imgid": n, "split": splits[name]}
            | ({"filepath": coco_folder, "cocoid": 100 + n} if coco_folder else {})
            | {"sentences": [{"tokens": text.split(), "raw": text} for text in own]}
            for n, (name, own) in enumerate(captions.items())
        ]
    }
