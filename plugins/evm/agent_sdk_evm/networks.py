"""The built-in networks and their tokens. Any other chain id works once it has an RPC URL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from types import MappingProxyType

from agent_sdk_core import Asset, InvalidRequestError, Token

FAMILY = "ethereum"
GWEI = 10**9
# The address of every chain's native token.
NATIVE = "0x" + "00" * 20
POLYGON_NATIVE_CONTRACT = "0x" + "1010".zfill(40)

_NAMES = MappingProxyType(
    {"USDC": "USD Coin", "USDT": "Tether USD", "USDC.e": "Bridged USDC", "pUSD": "Polymarket USD"}
)
_NETWORK = re.compile(rf"{FAMILY}:([1-9][0-9]{{0,17}})")


@dataclass(frozen=True, kw_only=True)
class Network:
    """What we know of a chain without asking it."""

    chain_id: int
    title: str
    # Common names besides `title`, in lower-case letters and digits. They only improve errors.
    aliases: tuple[str, ...] = ()
    # The native token's.
    symbol: str = "ETH"
    rpc: str | None = None
    explorer: str | None = None
    # By symbol, checksummed.
    addresses: Mapping[str, str] = field(default_factory=dict)
    stable_decimals: int = 6
    # A system contract that exposes the native token as an ERC-20.
    native_contract: str | None = None
    # Both in wei for each unit of gas.
    min_tip: int = 0
    fee_ceiling: int = 500 * GWEI
    # It may charge an L1 fee and an operator fee on top of gas.
    op_stack: bool = False
    # Its gas estimates include the cost of posting the transaction to L1.
    has_l1_gas: bool = False
    # The start of the day on which the Amsterdam fork activates.
    amsterdam_date: datetime | None = None
    testnet: bool = False

    def has_amsterdam_gas(self, timestamp: float) -> bool:
        return self.amsterdam_date is not None and timestamp >= self.amsterdam_date.timestamp()

    @cached_property
    def name(self) -> str:
        return f"{FAMILY}:{self.chain_id}"

    @cached_property
    def native(self) -> Token:
        return Token(Asset(self.name, NATIVE), self.symbol, 18, "native", self.symbol)

    @property
    def wrapper(self) -> str | None:
        """The address of the wrapped native token."""
        return self.addresses.get(f"W{self.symbol}")

    @cached_property
    def tokens(self) -> tuple[Token, ...]:
        """The built-in tokens, the native one first."""
        return self.native, *(
            Token(
                Asset(self.name, address),
                symbol,
                18 if address == self.wrapper else self.stable_decimals,
                "ERC20",
                _NAMES.get(symbol, f"Wrapped {self.symbol}"),
            )
            for symbol, address in self.addresses.items()
        )


_BUILT_IN = (
    Network(
        chain_id=1,
        title="Ethereum",
        aliases=("eth",),
        rpc="https://ethereum-rpc.publicnode.com",
        explorer="https://etherscan.io",
        addresses={
            "WETH": "0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2",
            "USDC": "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48",
            "USDT": "0xdAC17F958D2ee523a2206206994597C13D831ec7",
        },
        amsterdam_date=datetime(2027, 1, 26, tzinfo=UTC),
    ),
    Network(
        chain_id=8453,
        title="Base",
        rpc="https://mainnet.base.org",
        explorer="https://basescan.org",
        addresses={
            "WETH": "0x4200000000000000000000000000000000000006",
            "USDC": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913",
            "USDT": "0xfde4C96c8593536E31F229EA8f37b2ADa2699bb2",
            "USDC.e": "0xd9aAEc86B65D86f6A7B5B1b0c42FFA531710b6CA",
        },
        op_stack=True,
    ),
    Network(
        chain_id=42161,
        title="Arbitrum",
        aliases=("arb", "arb1", "arbitrumone"),
        rpc="https://arb1.arbitrum.io/rpc",
        explorer="https://arbiscan.io",
        addresses={
            "WETH": "0x82aF49447D8a07e3bd95BD0d56f35241523fBab1",
            "USDC": "0xaf88d065e77c8cC2239327C5EDb3A432268e5831",
            "USDT": "0xFd086bC7CD5C481DCC9C85ebE478A1C0b69FCbb9",
            "USDC.e": "0xFF970A61A04b1cA14834A43f5dE4533eBDDB5CC8",
        },
        has_l1_gas=True,
    ),
    Network(
        chain_id=10,
        title="Optimism",
        aliases=("op", "oeth"),
        rpc="https://mainnet.optimism.io",
        explorer="https://optimistic.etherscan.io",
        addresses={
            "WETH": "0x4200000000000000000000000000000000000006",
            "USDC": "0x0b2C639c533813f4Aa9D7837CAf62653d097Ff85",
            "USDT": "0x94b008aA00579c1307B0EF2c499aD98a8ce58e58",
            "USDC.e": "0x7F5c764cBc14f9669B88837ca1490cCa17c31607",
        },
        op_stack=True,
    ),
    Network(
        chain_id=137,
        title="Polygon",
        aliases=("matic", "pol", "polygonpos"),
        symbol="POL",
        native_contract=POLYGON_NATIVE_CONTRACT,
        rpc="https://polygon-bor-rpc.publicnode.com",
        explorer="https://polygonscan.com",
        addresses={
            "WPOL": "0x0d500B1d8E8eF31E21C99d1Db9A6444d3ADf1270",
            "USDC": "0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359",
            "USDT": "0xc2132D05D31c914a87C6611C10748AEb04B58e8F",
            "USDC.e": "0x2791Bca1f2de4661ED88A30C99A7a9449Aa84174",
            "pUSD": "0xC011a7E12a19f7B1f670d46F03B03f3342E82DFB",
        },
        min_tip=25 * GWEI,
        fee_ceiling=10_000 * GWEI,
    ),
    Network(
        chain_id=56,
        title="BSC",
        aliases=("bnb", "bnbchain", "bnbsmartchain", "binance", "binancesmartchain"),
        symbol="BNB",
        rpc="https://bsc-dataseed.bnbchain.org",
        explorer="https://bscscan.com",
        addresses={
            "WBNB": "0xbb4CdB9CBd36B01bD1cBaEBF2De08d9173bc095c",
            "USDC": "0x8AC76a51cc950d9822D68b83fE1Ad97B32Cd580d",
            "USDT": "0x55d398326f99059fF775485246999027B3197955",
        },
        stable_decimals=18,
    ),
    Network(
        chain_id=43114,
        title="Avalanche",
        aliases=("avax", "avalanchec", "avalanchecchain"),
        symbol="AVAX",
        rpc="https://api.avax.network/ext/bc/C/rpc",
        explorer="https://snowtrace.io",
        addresses={
            "WAVAX": "0xB31f66AA3C1e785363F0875A1B74E27b85FD66c7",
            "USDC": "0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E",
            "USDT": "0x9702230A8Ea53601f5cD2dc00fDBc13d4dF4A8c7",
            "USDC.e": "0xA7D7079b0FEaD91F3e65f86E8915Cb59c1a4C664",
        },
    ),
    Network(
        chain_id=11155111,
        title="Sepolia",
        aliases=("ethsepolia", "ethereumsepolia"),
        rpc="https://ethereum-sepolia-rpc.publicnode.com",
        explorer="https://sepolia.etherscan.io",
        addresses={
            "WETH": "0xfFf9976782d46CC05630D1f6eBAb18b2324d6B14",
            "USDC": "0x1c7D4B196Cb0C7B01d743Fbc6116a902379C7238",
        },
        amsterdam_date=datetime(2026, 10, 6, tzinfo=UTC),
        testnet=True,
    ),
    Network(
        chain_id=84532,
        title="Base Sepolia",
        rpc="https://sepolia.base.org",
        explorer="https://sepolia.basescan.org",
        addresses={
            "WETH": "0x4200000000000000000000000000000000000006",
            "USDC": "0x036CbD53842c5426634e7929541eC2318f3dCF7e",
        },
        op_stack=True,
        testnet=True,
    ),
)

NETWORKS: Mapping[str, Network] = MappingProxyType({each.name: each for each in _BUILT_IN})
# The built-in tokens' contracts on all networks. Nobody has the key of one on any other network.
TOKEN_ADDRESSES = frozenset(address for each in _BUILT_IN for address in each.addresses.values())


def find_network_by_alias(alias: str) -> Network | None:
    """The built-in network with that common name or chain id, such as `base` or `eip1558453`."""
    for network in _BUILT_IN:
        names = (network.title.lower().replace(" ", ""), *network.aliases)
        chain_id = str(network.chain_id)
        if alias.removesuffix("mainnet") in names or alias in (
            prefix + chain_id for prefix in ("", "eip155", "evm", "eth", FAMILY, *names)
        ):
            return network
    return None


def find_network(name: str) -> Network:
    """A built-in network, or a bare one for any other well-formed chain id."""
    if name in NETWORKS:
        return NETWORKS[name]
    if not (match := _NETWORK.fullmatch(name)):
        known = ", ".join(f"{each.name} ({each.title})" for each in _BUILT_IN)
        raise InvalidRequestError(
            f"The network {name[:60]!r} needs a chain id in decimal digits. Built in: {known}.",
            code="unknown_network",
        )
    return Network(
        chain_id=int(match[1]), title=f"Chain {match[1]}", symbol="NATIVE", op_stack=True
    )
