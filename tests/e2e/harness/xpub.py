"""Extended keys. All come from the BIP-39 test phrase, which anyone can spend from."""

import secrets

from harness import base58

PHRASE = "abandon " * 11 + "about"
# The account m/44'/60'/0', and its addresses 0/0 and 0/1.
VECTOR = (
    "xpub6DCoCpSuQZB2jawqnGMEPS63ePKWkwWPH4TU45Q7LPXWuNd8TMtVxRrgjtEshuqpK3mdhaWHPFsBngh5GFZaM6si3yZdUsT8ddYM3PwnATt"
)
VECTOR_ADDRESSES = ["0x9858effd232b4033e47d90003d41ec34ecaeda94", "0x6fac4d18c912343bf86fa7049364dd4e424ab9c0"]
# The same for m/44'/195'/0'.
TRON_VECTOR = (
    "xpub6D1AabNHCupeiLM65ZR9UStMhJ1vCpyV4XbZdyhMZBiJXALQtmn9p42VTQckoHVn8WNqS7dqnJokZHAHcHGoaQgmv8D45oNUKx6DZMNZBCd"
)
TRON_VECTOR_ADDRESSES = ["TUEZSdKsoDHQMeZwihtdoBiN46zxhGWYdH", "TSeJkUh4Qv67VNFwY8LaAxERygNdy6NQZK"]

_XPRV_VERSION = bytes.fromhex("0488ade4")
_CHAIN_CODE = slice(13, 45)


def new_xpub() -> str:
    """The vector with another chain code, so that no org has its addresses yet."""
    key = bytearray(base58.decode_checked(VECTOR))
    key[_CHAIN_CODE] = secrets.token_bytes(32)
    return base58.encode_checked(bytes(key))


def new_xprv() -> str:
    path_and_chain_code = base58.decode_checked(VECTOR)[4 : _CHAIN_CODE.stop]
    return base58.encode_checked(_XPRV_VERSION + path_and_chain_code + b"\0" + secrets.token_bytes(32))
