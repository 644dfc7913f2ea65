"""For each project, how to read its live generator, and twins of the parts that do the heavy work.

Whatever surrounds those parts, such as truncation and a training run's style mixing, stays the project's own code.
"""

from stylegan_fast.compat.projects import ganseeing, genforce, interfacegan, lernapparat, rosinality

PROJECTS = (
    genforce.STYLEGAN,
    genforce.PGGAN,
    interfacegan.STYLEGAN,
    interfacegan.PGGAN,
    lernapparat.STYLEGAN,
    rosinality.STYLEGAN,
    ganseeing.PGGAN,
)
