"""Drives headless Chromium through its DevTools protocol, over a pipe."""

import base64
import json
import select
import subprocess

# Chromium reads commands from descriptor 3, and answers on 4. Its sandbox refuses to run as root.
LAUNCH = (
    "DBUS_SYSTEM_BUS_ADDRESS=disabled: DBUS_SESSION_BUS_ADDRESS=disabled:"
    ' exec chromium-headless-shell "$@" --remote-debugging-pipe --no-sandbox --disable-gpu'
    " --hide-scrollbars --log-level=3 --host-resolver-rules='MAP * ~NOTFOUND'"
    " 3<&0 4>&1 </dev/null >&2"
)


class Browser:
    """One tab. `problems` gathers its exceptions and logged errors, and `requests` its URLs."""

    def __init__(self, profile):
        self.process = subprocess.Popen(
            ["sh", "-c", LAUNCH, "sh", f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.unread, self.count, self.session = b"", 0, {}
        self.problems, self.requests = [], []
        tab = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", **tab, flatten=True)
        for domain in "Runtime", "Log", "Network", "Page":
            self.send(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)
        self.process.stdout.close()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(message["params"])
        if message.get("method") == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        return message

    def send(self, method, **params):
        self.count += 1
        command = {"id": self.count, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def settle(self):
        self.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def open(self, path, width=1280, height=900, scheme="light"):
        self.problems, self.requests = [], []
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.send("Emulation.setEmulatedMedia", features=[preference])
        self.send("Page.navigate", url=path.as_uri())
        while self.evaluate("[location.href, document.readyState]") != [path.as_uri(), "complete"]:
            pass
        self.settle()

    def each(self, selector, expression):
        """The expression's value for each element `e`."""
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map(e => {expression})")

    def text(self, selector):
        """What a reader sees of it."""
        return " ".join(
            " ".join(self.each(selector, "e.checkVisibility() ? e.innerText : ''")).split()
        )

    def rows(self, section):
        """A section's table, with each row's cells by their headings."""
        head, *rows = self.each(f"{section} tr", "[...e.cells].map(cell => cell.textContent)")
        return [dict(zip(head, row, strict=True)) for row in rows]

    def box(self, selector):
        """Scrolls the first such element into view, and gives its x, y, width and height."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        return box["x"], box["y"], box["width"], box["height"]

    def mouse(self, action, x, y, button="none"):
        self.send("Input.dispatchMouseEvent", type=action, x=x, y=y, button=button, clickCount=1)

    def drag(self, start, end):
        self.mouse("mousePressed", *start, "left")
        self.mouse("mouseMoved", *end, "left")
        self.mouse("mouseReleased", *end, "left")

    def click(self, selector):
        x, y, width, height = self.box(selector)
        self.drag(*2 * [(x + width / 2, y + height / 2)])

    def type(self, selector, text):
        self.click(selector)
        self.send("Input.insertText", text=text)

    def screenshot(self, path):
        size = self.send("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.send(
            "Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1}
        )
        path.write_bytes(base64.b64decode(shot["data"]))
