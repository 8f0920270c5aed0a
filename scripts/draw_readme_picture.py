"""Write docs/images/drawing.png: the page that `opweave draw` makes of GoogLeNet.

Usage: python scripts/draw_readme_picture.py    (needs Playwright, Pillow, and chromium on the PATH)

The architecture is that of Szegedy et al., "Going deeper with convolutions" (2014). Its weights are
zeros, since only their shapes show.
"""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import opweave as ow
from opweave import ops, workbench

PICTURE = Path(__file__).parents[1] / "docs/images/drawing.png"
# The channels of each module's 1x1, 3x3 reduction, 3x3, 5x5 reduction, 5x5 and pool projection.
STAGES = {
    3: [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    4: [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    5: [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
}


def zeros(*shape):
    return np.zeros(shape, np.float32)


def conv(x, size, channels, name, stride=1):
    with ow.name_scope(name):
        x = ops.conv2d(x, zeros(size, size, x.shape[-1], channels), stride, "SAME")
        return ops.relu(ops.bias_add(x, zeros(channels)))


def pool(x, stride):
    return ops.max_pool2d(x, 3, stride, "SAME", name="pool")


def inception(x, channels):
    one, reduce3, three, reduce5, five, projection = channels
    branches = [
        conv(x, 1, one, "1x1"),
        conv(conv(x, 1, reduce3, "3x3_reduce"), 3, three, "3x3"),
        conv(conv(x, 1, reduce5, "5x5_reduce"), 5, five, "5x5"),
        conv(pool(x, 1), 1, projection, "pool_projection"),
    ]
    return ops.concat(branches, 3)


@ow.trace
def googlenet(image):
    with ow.name_scope("stem"):
        x = pool(conv(image, 7, 64, "7x7", stride=2), 2)
        x = pool(conv(conv(x, 1, 64, "3x3_reduce"), 3, 192, "3x3"), 2)
    for stage, modules in STAGES.items():
        with ow.name_scope(f"stage{stage}"):
            x = x if stage == 3 else pool(x, 2)
            for letter, channels in zip("abcde", modules, strict=False):
                with ow.name_scope(f"inception_{stage}{letter}"):
                    x = inception(x, channels)
    with ow.name_scope("classifier"):
        logits = ops.bias_add(ops.reduce_mean(x, axis=[1, 2]) @ zeros(1024, 1000), zeros(1000))
        return {"probabilities": ops.softmax(logits), "label": ops.argmax(logits, 1)}


def screenshot(file):
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[f"--disable-{x}" for x in quiet]
        )
        page = browser.new_page(viewport={"width": 900, "height": 780}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        for scope in ("stage4", "stage5"):
            page.click("#fit")
            for title in page.locator("#scene .open", has_text=scope).locator(".handle").all():
                title.click()
        page.fill("#search", "stage3/inception_3a")
        page.keyboard.press("Enter")
        page.fill("#search", "")
        for button in ("#home", "#fit"):
            page.click(button)
        page.mouse.move(0, 0)
        return page.screenshot()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model, file = Path(folder, "googlenet"), Path(folder, "googlenet.html")
        function = googlenet.get_concrete_function(ow.TensorSpec([None, 224, 224, 3], "float32"))
        ow.save_model({"serving_default": function}, model)
        workbench.draw(model, title="googlenet").save(file)
        picture = Image.open(io.BytesIO(screenshot(file)))
    PICTURE.parent.mkdir(exist_ok=True)
    picture.convert("RGB").quantize(128, dither=Image.Dither.NONE).save(PICTURE, optimize=True)
