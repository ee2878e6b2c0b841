"""The repository's root is the package `adjoin`, which setuptools cannot search by itself."""

if __name__ == "__main__":
    from setuptools import find_packages, setup

    setup(packages=["adjoin", *(f"adjoin.{name}" for name in find_packages(include=["compiler*", "runtime*"]))])
