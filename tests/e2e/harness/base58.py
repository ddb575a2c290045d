"""Base58, as Solana writes keys, and Base58Check, as TRON writes addresses and wallets write extended keys."""

import hashlib

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def encode(data: bytes) -> str:
    number, text = int.from_bytes(data, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        text = _DIGITS[digit] + text
    return "1" * (len(data) - len(data.lstrip(b"\0"))) + text


def decode(text: str) -> bytes:
    number = 0
    for digit in text:
        number = number * 58 + _DIGITS.index(digit)
    return bytes(len(text) - len(text.lstrip("1"))) + number.to_bytes((number.bit_length() + 7) // 8, "big")


def encode_checked(data: bytes) -> str:
    return encode(data + hashlib.sha256(hashlib.sha256(data).digest()).digest()[:4])


def decode_checked(text: str) -> bytes:
    data = decode(text)[:-4]
    assert encode_checked(data) == text, f"{text} fails its checksum"
    return data
