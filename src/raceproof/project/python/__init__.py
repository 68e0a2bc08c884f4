"""Finds the Triton and Numba kernels of a Python file and their launches, without running the file.

A small interpreter (`expressions`, `statements`) follows the wrappers along each of their paths (`starts`, `entries`,
`exploration`), with open integers (`integers`), tensors that have only shapes (`tensors`) and values of which nothing
is known (`open_values`). It calls nothing but its own models of libraries (`libraries`). A step with no model gives a
guess, which confirms no finding (`escapes`) and may overlap all that the step could reach (`places`, `overlaps`).
What outlasts a call may have been changed by other code (`top_level`, `lasting`, `changes`).
Each launch that it meets is recorded (`records`), and `preparation` turns the records into the checks of a unit.
"""
