# pragma version ~=0.4.3
"""
@notice A stand-in for Polymarket's own contracts, for tests only. The same code is placed at each
        of their addresses, and trades from its own stock. ConditionalTokens is the real one.
        `vyper -f bytecode_runtime polymarket_contracts.vy > polymarket_contracts.hex` compiles it.
"""

from ethereum.ercs import IERC20

interface Ledger:
    def balanceOf(owner: address, id: uint256) -> uint256: view
    def getPayout(id: uint256, amount: uint256) -> uint256: view
    def getCollectionId(parent: bytes32, condition: bytes32, slots: uint256) -> bytes32: view
    def getPositionId(collateral: address, collection: bytes32) -> uint256: view
    def safeTransferFrom(
        sender: address, to: address, id: uint256, amount: uint256, data: Bytes[32]
    ): nonpayable
    def safeBatchTransferFrom(
        sender: address,
        to: address,
        ids: DynArray[uint256, 2],
        amounts: DynArray[uint256, 2],
        data: Bytes[32],
    ): nonpayable
    def redeemPositions(
        collateral: address, parent: bytes32, condition: bytes32, slots: DynArray[uint256, 2]
    ): nonpayable

event OrderFilled:
    orderHash: indexed(bytes32)
    maker: indexed(address)
    taker: indexed(address)
    side: uint8
    tokenId: uint256
    makerAmountFilled: uint256
    takerAmountFilled: uint256
    fee: uint256
    builder: bytes32
    metadata: bytes32

event TransferSingle:
    operator: indexed(address)
    sender: indexed(address)
    to: indexed(address)
    id: uint256
    amount: uint256

event ApprovalForAll:
    owner: indexed(address)
    operator: indexed(address)
    approved: bool

struct Call:
    target: address
    data: Bytes[512]

OPERATOR: constant(address) = 0x0000000000000000000000000000000000000137
PUSD: constant(address) = 0xC011a7E12a19f7B1f670d46F03B03f3342E82DFB
USDCE: constant(address) = 0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174
WRAPPED: constant(address) = 0x3A3BD7bb9528E159577F7C2e685CC81A765002E2
CTF: constant(address) = 0x4D97DCd97eC945f40cF65F87097ACe5EA0476045
MANAGER: constant(address) = 0x006F54F7f9A22e0000CC2AB60031000000ae9fEF
NEG_RISK_ADAPTER: constant(address) = 0xadA2005600Dec949baf300f4C6120000bDB6eAab

balanceOf: public(HashMap[address, HashMap[uint256, uint256]])
isApprovedForAll: public(HashMap[address, HashMap[address, bool]])
# What a million shares pay, plus one. Zero is unresolved.
results: HashMap[uint256, uint256]


# A deposit wallet. The relayer has checked the signature, which stays in the calldata.
@external
def execute(calls: DynArray[Call, 20], signature: Bytes[65]):
    assert msg.sender == OPERATOR
    for each: Call in calls:
        raw_call(each.target, each.data)


@external
def onERC1155Received(a: address, b: address, c: uint256, d: uint256, e: Bytes[32]) -> bytes4:
    return 0xf23a6e61


@external
def onERC1155BatchReceived(
    a: address, b: address, c: DynArray[uint256, 2], d: DynArray[uint256, 2], e: Bytes[32]
) -> bytes4:
    return 0xbc197c81


# An exchange.
@external
def fill(
    order: bytes32,
    maker: address,
    side: uint8,
    ledger: address,
    id: uint256,
    gives: uint256,
    takes: uint256,
    fee: uint256,
):
    assert msg.sender == OPERATOR
    if side == 0:
        extcall IERC20(PUSD).transferFrom(maker, self, gives + fee)
        extcall Ledger(ledger).safeTransferFrom(self, maker, id, takes, b"")
    else:
        extcall Ledger(ledger).safeTransferFrom(maker, self, id, gives, b"")
        extcall IERC20(PUSD).transfer(maker, takes - fee)
    # The sources of the V2 markets' exchange were not at hand, so no log of it is assumed.
    if ledger == CTF:
        log OrderFilled(
            orderHash=order,
            maker=maker,
            taker=self,
            side=side,
            tokenId=id,
            makerAmountFilled=gives,
            takerAmountFilled=takes,
            fee=fee,
            builder=empty(bytes32),
            metadata=empty(bytes32),
        )


# The ramps.
@external
def wrap(asset: address, to: address, amount: uint256):
    assert asset == USDCE, "paused"
    extcall IERC20(asset).transferFrom(msg.sender, self, amount)
    extcall IERC20(PUSD).transfer(to, amount)


@external
def unwrap(asset: address, to: address, amount: uint256):
    assert asset == USDCE, "paused"
    extcall IERC20(PUSD).transferFrom(msg.sender, self, amount)
    extcall IERC20(asset).transfer(to, amount)


# An adapter: it reads only the condition, and takes both outcomes whole.
@external
def redeemPositions(a: address, b: bytes32, condition: bytes32, c: DynArray[uint256, 2]):
    collateral: address = USDCE
    if convert(self, uint256) == convert(NEG_RISK_ADAPTER, uint256):
        collateral = WRAPPED
    ids: DynArray[uint256, 2] = []
    amounts: DynArray[uint256, 2] = []
    for slots: uint256 in [1, 2]:
        collection: bytes32 = staticcall Ledger(CTF).getCollectionId(empty(bytes32), condition, slots)
        id: uint256 = staticcall Ledger(CTF).getPositionId(collateral, collection)
        ids.append(id)
        amounts.append(staticcall Ledger(CTF).balanceOf(msg.sender, id))
    before: uint256 = staticcall IERC20(collateral).balanceOf(self)
    extcall Ledger(CTF).safeBatchTransferFrom(msg.sender, self, ids, amounts, b"")
    extcall Ledger(CTF).redeemPositions(collateral, empty(bytes32), condition, [1, 2])
    paid: uint256 = staticcall IERC20(collateral).balanceOf(self) - before
    extcall IERC20(PUSD).transfer(msg.sender, paid)


# The router.
@external
def redeem(condition: bytes31, outcome: uint256, amount: uint256):
    id: uint256 = convert(convert(condition, bytes32), uint256) + outcome
    paid: uint256 = staticcall Ledger(MANAGER).getPayout(id, amount)
    extcall Ledger(MANAGER).safeTransferFrom(msg.sender, self, id, amount, b"")
    extcall IERC20(PUSD).transfer(msg.sender, paid)


# The position manager.
@external
@view
def supportsInterface(id: bytes4) -> bool:
    return id == 0xd9b67a26


@external
def mint(to: address, ids: DynArray[uint256, 500], amount: uint256):
    assert msg.sender == OPERATOR
    for id: uint256 in ids:
        self.balanceOf[to][id] += amount


@external
def report(first_id: uint256, pays: uint256):
    assert msg.sender == OPERATOR
    self.results[first_id] = pays + 1
    self.results[first_id + 1] = 10**6 - pays + 1


@external
@view
def getPayout(id: uint256, amount: uint256) -> uint256:
    assert self.results[id] != 0, "ConditionNotResolved"
    return amount * (self.results[id] - 1) // 10**6


@external
@view
def balanceOfBatch(
    owners: DynArray[address, 1200], ids: DynArray[uint256, 1200]
) -> DynArray[uint256, 1200]:
    held: DynArray[uint256, 1200] = []
    for at: uint256 in range(len(ids), bound=1200):
        held.append(self.balanceOf[owners[at]][ids[at]])
    return held


@external
def setApprovalForAll(operator: address, approved: bool):
    self.isApprovedForAll[msg.sender][operator] = approved
    log ApprovalForAll(owner=msg.sender, operator=operator, approved=approved)


@external
def safeTransferFrom(sender: address, to: address, id: uint256, amount: uint256, data: Bytes[32]):
    assert msg.sender == sender or self.isApprovedForAll[sender][msg.sender], "not approved"
    self.balanceOf[sender][id] -= amount
    self.balanceOf[to][id] += amount
    log TransferSingle(operator=msg.sender, sender=sender, to=to, id=id, amount=amount)
