/* The functions of CPython's stable C API that gpupool calls. It is not linked to any Python. */
#pragma once

enum {
    PYTHON_NO_ARGUMENTS = 4 /* METH_NOARGS */
};

/* PyMethodDef. */
struct python_method {
    const char *name;
    void *(*call)(void *self, void *arguments);
    int flags;
    const char *doc;
};

/* X(result, name, parameters). The first six need no GIL, and the rest are called with it. */
#define PYTHON_CALLED(X)                                                         \
    X(void *, PyGILState_GetThisThreadState, (void))                             \
    X(int, PyGILState_Check, (void))                                             \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                         \
    X(void *, PyInterpreterState_Main, (void))                                   \
    X(void *, PyThreadState_New, (void *))                                       \
    X(void, PyEval_RestoreThread, (void *))                                      \
    X(void, PyThreadState_Clear, (void *))                                       \
    X(void, PyThreadState_DeleteCurrent, (void))                                 \
    X(void *, PyEval_SaveThread, (void))                                         \
    X(void *, PyImport_ImportModule, (const char *))                             \
    X(void *, PyImport_GetModuleDict, (void))                                    \
    X(void *, Py_CompileString, (const char *, const char *, int))               \
    X(void *, PyEval_EvalCode, (void *, void *, void *))                         \
    X(void *, PyDict_New, (void))                                                \
    X(void *, PyCFunction_NewEx, (const struct python_method *, void *, void *)) \
    X(void *, PyObject_CallMethod, (void *, const char *, const char *, ...))    \
    X(void *, PyObject_GetAttrString, (void *, const char *))                    \
    X(void *, Py_BuildValue, (const char *, ...))                                \
    X(void *, PyObject_Call, (void *, void *, void *))                           \
    X(void *, PyObject_CallObject, (void *, void *))                             \
    X(void *, PyObject_CallFunction, (void *, const char *, ...))                \
    X(void *, PyDict_GetItemString, (void *, const char *))                      \
    X(int, PyDict_SetItemString, (void *, const char *, void *))                 \
    X(void *, PyEval_GetBuiltins, (void))                                        \
    X(void, PyErr_GetExcInfo, (void **, void **, void **))                       \
    X(void *, PySys_GetObject, (const char *))                                   \
    X(int, PyArg_ParseTuple, (void *, const char *, ...))                        \
    X(void *, PyBool_FromLong, (long))                                           \
    X(int, PyErr_ExceptionMatches, (void *))                                     \
    X(void, PyErr_Clear, (void))                                                 \
    X(void, Py_DecRef, (void *))

struct python_api {
#define DECLARE(result, name, parameters) \
    result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    PYTHON_CALLED(DECLARE)
#undef DECLARE
    int (*is_finalizing)(void);
    void **ordinary_error;
};
