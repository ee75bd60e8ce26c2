"""The device that a setting names, checked against this machine."""

import torch

from surrogate_core.errors import SurrogateError


def find_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SurrogateError(f"The device is {name}, but torch finds no such GPU. Use cpu.")
    if device.type == "cuda":
        torch.cuda.init()  # only then does `seeded` reach it
    return device
