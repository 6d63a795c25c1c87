"""Print the visible cards as JSON. It runs as a program of its own, since a process that starts CUDA cannot fork."""

import importlib
import json
from typing import Any


def main() -> None:
    driver = importlib.import_module("cuda.bindings.driver")

    def call(name: str, *arguments: object) -> Any:
        status, *results = getattr(driver, name)(*arguments)
        if status:
            raise RuntimeError(f"{name} failed with {status}")
        return results[0] if results else None

    def free_bytes(device: object) -> int:
        try:
            call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", device))
            return int(call("cuMemGetInfo"))
        except RuntimeError:  # it has no room even for a context, or is another's alone
            return 0

    call("cuInit", 0)
    devices = [call("cuDeviceGet", index) for index in range(call("cuDeviceGetCount"))]
    cards = [
        {
            "id": bytes(call("cuDeviceGetUuid", device).bytes).hex(),
            "model": call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode(),
            "free": free_bytes(device),
        }
        for device in devices
    ]
    print(json.dumps(cards))


if __name__ == "__main__":
    main()
