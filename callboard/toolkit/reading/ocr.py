"""The OCR port, and its Tesseract adapter."""

from typing import Protocol

from callboard.errors import ConfigurationError, Refusal
from callboard.toolkit import system
from callboard.toolkit.process import ProcessRunner


class OcrEngine(Protocol):
    async def recognize(self, image: bytes) -> str:
        """The text in a PNG picture."""


class TesseractOcr:
    """Runs the `tesseract` program. `language` is as for its `-l`, such as "eng+deu"."""

    def __init__(self, language: str = "eng", timeout: float = 60) -> None:
        if (program := system.find_program("tesseract")) is None:
            raise ConfigurationError("OCR needs Tesseract. Install it with: apt-get install tesseract-ocr")
        self._argv = [program, "stdin", "stdout", "-l", language]
        self._timeout = timeout

    async def recognize(self, image: bytes) -> str:
        """The text in a picture."""
        env = system.plain_environment() | {"OMP_THREAD_LIMIT": "1"}
        done = await ProcessRunner().run(self._argv, env=env, input=image, timeout=self._timeout)
        if done.exit_code != 0:
            raise Refusal(f"Tesseract failed: {'it timed out' if done.timed_out else done.stderr[-400:]}")
        return done.stdout.strip()
