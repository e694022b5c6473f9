"""Decides which model of a profile serves each role."""

from collections.abc import Sequence

from endoserve.models.card import ModelCard, Role


def assign_roles(
    cards: Sequence[ModelCard], listed_roles: Sequence[Sequence[Role] | None] | None = None
) -> list[ModelCard]:
    """Returns each of `cards`, restricted to the roles that it serves beside the others.

    A card serves exactly its `listed_roles`. Without any, it serves its own role, and each extra
    role that is no other card's own or listed role. Raises ValueError if a role has two models.
    """
    entries = list(zip(cards, listed_roles or [None] * len(cards), strict=True))
    dedicated_roles = {role for card, roles in entries for role in roles or [card.role]}
    active_cards = [
        card.select_roles(roles or {card.role, *(set(card.extra_roles) - dedicated_roles)})
        for card, roles in entries
    ]
    model_names: dict[Role, str] = {}
    for card in active_cards:
        for role in card.roles:
            if role in model_names:
                raise ValueError(
                    f"expected at most one model for each role; got {model_names[role]} and "
                    f"{card.name} for {role}"
                )
            model_names[role] = card.name
    return active_cards
