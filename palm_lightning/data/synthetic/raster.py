"""Drawing triangles, nearest first."""

import numba
import numpy as np


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def rasterise(
    points: np.ndarray, triangles: np.ndarray, values: np.ndarray, height: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """From V×3 columns, rows and depths, each pixel's depth and its blend of the V×C values, as C planes.

    Triangles that face away are skipped. An empty pixel has the depth 1e9 and the values 0.
    """
    depths = np.full((height, width), 1e9, np.float32)
    planes = np.zeros((values.shape[1], height, width), np.float32)
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        ax, ay, bx, by, cx, cy = points[a, 0], points[a, 1], points[b, 0], points[b, 1], points[c, 0], points[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area > -1e-9:
            continue
        for y in range(max(0, int(np.ceil(min(ay, by, cy)))), min(height, int(np.floor(max(ay, by, cy))) + 1)):
            for x in range(max(0, int(np.ceil(min(ax, bx, cx)))), min(width, int(np.floor(max(ax, bx, cx))) + 1)):
                of_a = ((bx - x) * (cy - y) - (by - y) * (cx - x)) / area
                of_b = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) / area
                of_c = 1 - of_a - of_b
                depth = of_a * points[a, 2] + of_b * points[b, 2] + of_c * points[c, 2]
                if min(of_a, of_b, of_c) >= -1e-4 and depth < depths[y, x]:
                    depths[y, x] = depth
                    for plane in range(len(planes)):
                        planes[plane, y, x] = (
                            of_a * values[a, plane] + of_b * values[b, plane] + of_c * values[c, plane]
                        )
    return depths, planes


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def vertex_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    normals = np.zeros_like(points)
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            part = (points[b, u] - points[a, u]) * (points[c, v] - points[a, v])
            part -= (points[b, v] - points[a, v]) * (points[c, u] - points[a, u])
            normals[a, axis] += part
            normals[b, axis] += part
            normals[c, axis] += part
    for point in range(len(points)):
        length = np.sqrt(normals[point, 0] ** 2 + normals[point, 1] ** 2 + normals[point, 2] ** 2) + 1e-12
        for axis in range(3):
            normals[point, axis] /= length
    return normals
