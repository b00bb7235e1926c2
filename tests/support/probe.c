/* Reports the UCX whose headers it was compiled with, and the libraries that it has loaded. */
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/version.h>

int report(void)
{
    char line[8192];
    FILE *maps = fopen("/proc/self/maps", "r");
    printf("%s %s\n", UCT_VERNO_STRING, ucp_get_version_string());
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "/libuc"))
            fputs(strchr(line, '/'), stdout);
    fflush(stdout);
    return fclose(maps);
}

#ifdef AS_MODULE
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "probe"};
PyMODINIT_FUNC PyInit_probe(void) { report(); return PyModule_Create(&module); }
#else
int main(void) { return report(); }
#endif
