// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.20;

/// An ERC-20 in which every account starts out rich. It needs no constructor and no minting, so its
/// runtime code works at any address.
contract Token {
    uint256 private constant OPENING_BALANCE = 1e27;

    mapping(address => uint256) private received;
    mapping(address => uint256) private sent;
    mapping(address => mapping(address => uint256)) public allowance;

    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);

    function totalSupply() external pure returns (uint256) {
        return OPENING_BALANCE << 160;
    }

    function balanceOf(address owner) public view returns (uint256) {
        return OPENING_BALANCE + received[owner] - sent[owner];
    }

    function approve(address spender, uint256 value) external returns (bool) {
        allowance[msg.sender][spender] = value;
        emit Approval(msg.sender, spender, value);
        return true;
    }

    function transfer(address to, uint256 value) external returns (bool) {
        move(msg.sender, to, value);
        return true;
    }

    function transferFrom(address from, address to, uint256 value) external returns (bool) {
        allowance[from][msg.sender] -= value;
        move(from, to, value);
        return true;
    }

    /// Several transfers in one transaction, as an exchange batches withdrawals.
    function transferMany(address[] calldata to, uint256 value) external {
        for (uint256 i = 0; i < to.length; i++) {
            move(msg.sender, to[i], value);
        }
    }

    /// A transaction that logs a transfer and then fails.
    function transferAndFail(address to, uint256 value) external {
        move(msg.sender, to, value);
        revert("failed on purpose");
    }

    /// Pays in another token from this contract's balance, so that the transaction names neither token nor sender.
    function withdraw(Token token, address to, uint256 value) external {
        token.transfer(to, value);
    }

    /// Changes a balance and logs nothing.
    function creditSilently(address to, uint256 value) external {
        received[to] += value;
    }

    function move(address from, address to, uint256 value) private {
        require(balanceOf(from) >= value, "balance too low");
        sent[from] += value;
        received[to] += value;
        emit Transfer(from, to, value);
    }
}
