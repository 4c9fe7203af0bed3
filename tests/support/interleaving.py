"""Makes a race happen at a chosen point."""


def just_before(monkeypatch, owner, name, meanwhile):
    """Run `meanwhile` just before the next call of that method."""
    real = getattr(owner, name)

    def late(*arguments, **options):
        monkeypatch.setattr(owner, name, real)
        meanwhile()
        return getattr(owner, name)(*arguments, **options)

    monkeypatch.setattr(owner, name, late)
