"""Drive the page of examples/run browser in headless Chromium. Usage: test_page.py BUILD_FOLDER [PICTURE.png]"""

import subprocess
import sys
import unittest
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
from chromium import browser_on

EXAMPLES = Path(sys.argv[1]) / "examples"
PAGE = EXAMPLES / "page"
PICTURE = sys.argv[2] if len(sys.argv) > 2 else None


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.browser, cls.address = cls.enterClassContext(browser_on(PAGE))

    def element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def wait_until(self, selector, text):
        def shows_it(_):
            self.assertEqual(self.element("#status").get_attribute("class"), "", self.element("#status").text)
            return [found.text for found in self.browser.find_elements(By.CSS_SELECTOR, selector)] == [text]

        WebDriverWait(self.browser, 300, 0.2).until(shows_it, f"{selector} never showed {text}")

    def losses(self):
        return self.browser.execute_async_script("import('./page.mjs').then(page => arguments[0](page.losses))")

    def train(self, steps):
        self.browser.get(f"{self.address}?ordered&steps={steps}")
        self.wait_until("#status", "Paused")

    def test_the_modules_are_small(self):
        files = [PAGE / f"{name}.{suffix}" for name in ("trainer", "classifier") for suffix in ("wasm", "mjs")]
        self.assertLess(sum(file.stat().st_size for file in files), 150_000)

    def test_it_follows_the_losses_of_the_library(self):
        self.train(30)
        wanted = subprocess.check_output([EXAMPLES / "browser", "--losses", "30"], text=True).split()
        self.assertEqual(len(wanted), 30)
        for got, loss in zip(self.losses(), wanted, strict=True):
            self.assertAlmostEqual(got, float(loss), delta=1e-3)

    def test_it_learns_and_classifies_what_is_picked_or_drawn(self):
        self.train(1875 if PICTURE else 400)
        self.assertGreater(float(self.element("#accuracy").text.rstrip("%")), 72)
        self.wait_until(".best .label", "Ankle boot")
        self.element("#gallery button:nth-child(2)").click()
        self.wait_until(".best .label", "Pullover")
        if PICTURE:
            self.browser.save_screenshot(PICTURE)

        self.element("#clear").click()
        pad = self.element("#pad")
        unit = pad.size["width"] // 28
        legs = webdriver.ActionChains(self.browser).move_to_element_with_offset(pad, -3 * unit, 12 * unit)
        legs.click_and_hold().move_by_offset(unit, -24 * unit).move_by_offset(4 * unit, 0)
        legs.move_by_offset(unit, 24 * unit).release().perform()
        self.wait_until(".best .label", "Trousers")

        steps = len(self.losses())
        self.element("#toggle").click()
        self.wait_until("#status", "Training")
        self.element("#toggle").click()
        self.wait_until("#status", "Paused")
        self.assertGreater(len(self.losses()), steps)
        self.assertEqual([entry for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"], [])


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
