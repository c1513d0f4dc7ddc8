"""The machine's own Chromium, kept from calling home."""

from tests.parts import need

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=need("chromium", "apt-get install chromium"), args=FLAGS)
