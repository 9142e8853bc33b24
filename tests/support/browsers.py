"""Drive headless Chromium over its DevTools protocol, and Firefox over WebDriver BiDi."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess

import aiohttp

_FIREFOX_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}


class Tab:
    """A subclass has `get_arguments`, `open_target`, `close_target`, `load_url`, `set_viewport` and
    `evaluate_string`.
    """

    def __init__(self, websocket):
        self._websocket = websocket
        self._message_ids = itertools.count(1)
        self._envelope = {}

    async def send_command(self, method, **params):
        message_id = next(self._message_ids)
        await self._websocket.send_json(
            {"id": message_id, "method": method, "params": params, **self._envelope}
        )
        while (message := await self._websocket.receive_json()).get("id") != message_id:
            pass
        assert "error" not in message and "exceptionDetails" not in message["result"], message
        return message["result"]

    async def evaluate_script(self, expression):
        return json.loads(await self.evaluate_string(f"JSON.stringify(({expression}) ?? null)"))

    async def get_text(self, selector):
        """Return the text of the visible elements that match `selector`, a line for each."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return await self.evaluate_script(
            f"{elements}.filter(e => e.checkVisibility()).map(e => e.innerText).join('\\n')"
        )

    async def wait_for_text(self, selector, expected, timeout=60):
        for _ in range(timeout * 20):
            if expected in (actual := await self.get_text(selector)):
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"expected {expected!r} in {selector}, got {actual!r}")


class ChromiumTab(Tab):
    @staticmethod
    def get_arguments(profile_directory, is_dark):
        return [
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--remote-debugging-port=0",
            f"--user-data-dir={profile_directory}",
            f"--blink-settings=preferredColorScheme={int(not is_dark)}",
        ]

    async def open_target(self):
        self._target = await self.send_command("Target.createTarget", url="about:blank")
        self._envelope = await self.send_command("Target.attachToTarget", flatten=True, **self._target)

    async def close_target(self):
        self._envelope = {}
        await self.send_command("Target.closeTarget", **self._target)

    async def load_url(self, url):
        await self.send_command("Page.navigate", url=url)
        while await self.evaluate_script(
            "location.href == 'about:blank' || document.readyState != 'complete'"
        ):
            await asyncio.sleep(0.02)

    async def set_viewport(self, width, height):
        await self.send_command(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    async def evaluate_string(self, expression):
        return (await self.send_command("Runtime.evaluate", expression=expression))["result"]["value"]


class FirefoxTab(Tab):
    @staticmethod
    def get_arguments(profile_directory, is_dark):
        preferences = _FIREFOX_PREFERENCES | {
            "layout.css.prefers-color-scheme.content-override": int(not is_dark)
        }
        lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items()]
        (profile_directory / "user.js").write_text("".join(lines))
        return ["--headless", "--no-remote", "--remote-debugging-port=0", "--profile", str(profile_directory)]

    async def open_target(self):
        await self.send_command("session.new", capabilities={})
        self._target = {"context": (await self.send_command("browsingContext.create", type="tab"))["context"]}

    async def close_target(self):
        await self.send_command("browsingContext.close", **self._target)
        await self.send_command("session.end")

    async def load_url(self, url):
        await self.send_command("browsingContext.navigate", url=url, wait="complete", **self._target)

    async def set_viewport(self, width, height):
        await self.send_command(
            "browsingContext.setViewport", viewport={"width": width, "height": height}, **self._target
        )

    async def evaluate_string(self, expression):
        result = await self.send_command(
            "script.evaluate", expression=expression, target=self._target, awaitPromise=False
        )
        return result["result"]["value"]


TAB_CLASSES = {"chromium": ChromiumTab, "firefox-esr": FirefoxTab}


@contextlib.contextmanager
def start_browser(program, profile_directory, *, is_dark=False):
    """Yield a function that returns an async context manager for a new tab."""
    tab_class = TAB_CLASSES[program]
    log_path = profile_directory / "stderr.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [program, *tab_class.get_arguments(profile_directory, is_dark)],
            stdout=subprocess.DEVNULL,
            stderr=log_file,
            env={**os.environ, "HOME": str(profile_directory)},
            start_new_session=True,
        )

    @contextlib.asynccontextmanager
    async def open_tab():
        while not (match := re.search(r"listening on (ws://\S+)\n", log_path.read_text())):
            assert process.poll() is None, log_path.read_text()
            await asyncio.sleep(0.05)
        url = match[1] + ("/session" if tab_class is FirefoxTab else "")
        async with aiohttp.ClientSession() as session, session.ws_connect(url, max_msg_size=0) as websocket:
            tab = tab_class(websocket)
            await tab.open_target()
            try:
                yield tab
            finally:
                await tab.close_target()

    try:
        yield open_tab
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
