"""Mock RPC nodes.

`chain` is the model that a test moves, and `evm`, `tron` and `solana` answer for it as geth, java-tron and Agave do.
`node` puts that on a port, `faults` spoils it, and `rig` runs stablepipe against it.
"""
