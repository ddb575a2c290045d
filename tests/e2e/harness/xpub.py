"""Extended keys. All come from the BIP-39 test phrase, which anyone can spend from."""

import hashlib
import secrets

PHRASE = "abandon " * 11 + "about"
# The account m/44'/60'/0', and its addresses 0/0 and 0/1.
VECTOR = (
    "xpub6DCoCpSuQZB2jawqnGMEPS63ePKWkwWPH4TU45Q7LPXWuNd8TMtVxRrgjtEshuqpK3mdhaWHPFsBngh5GFZaM6si3yZdUsT8ddYM3PwnATt"
)
VECTOR_ADDRESSES = ["0x9858effd232b4033e47d90003d41ec34ecaeda94", "0x6fac4d18c912343bf86fa7049364dd4e424ab9c0"]

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_XPRV_VERSION = bytes.fromhex("0488ade4")
_CHAIN_CODE = slice(13, 45)


def new_xpub() -> str:
    """The vector with another chain code, so that no org has its addresses yet."""
    key = _decode(VECTOR)
    key[_CHAIN_CODE] = secrets.token_bytes(32)
    return _encode(key)


def new_xprv() -> str:
    return _encode(_XPRV_VERSION + _decode(VECTOR)[4 : _CHAIN_CODE.stop] + b"\0" + secrets.token_bytes(32))


def _decode(text: str) -> bytearray:
    number = sum(_BASE58.index(digit) * 58**place for place, digit in enumerate(reversed(text)))
    return bytearray(number.to_bytes(82, "big")[:-4])


def _encode(key: bytes) -> str:
    checksum = hashlib.sha256(hashlib.sha256(key).digest()).digest()[:4]
    number, text = int.from_bytes(key + checksum, "big"), ""
    while number:
        number, digit = divmod(number, 58)
        text = _BASE58[digit] + text
    return text
